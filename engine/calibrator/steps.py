"""The monotone maps that a calibrator is made of.

Repairs are `Affine`, `Knots` and `Stairs`, on log-odds. The rest hold imported calibrators on the
scale they were fitted on: a level of exactly 2% must still meet a target of 2% after import.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from calwatch.engine.calibrator.breaks import Breaks
from calwatch.engine.logodds import Floats

Scale = Literal["probability", "logit"]


class CalibratorError(ValueError):
    """The numbers given do not make a finite, rising map."""


class _OnLogOdds:
    takes: ClassVar[Scale] = "logit"
    gives: ClassVar[Scale] = "logit"


@dataclass(frozen=True)
class Affine(_OnLogOdds):
    """slope * z + intercept: a prior shift, a temperature or Platt scaling."""

    slope: float = 1.0
    intercept: float = 0.0
    kind: ClassVar[str] = "affine"

    def __post_init__(self) -> None:
        _keep_numbers(self, "slope", "intercept")
        if self.slope <= 0:
            raise CalibratorError(f"it is not monotone increasing: its slope is {self.slope:g}")

    def __call__(self, z: Floats) -> Floats:
        return (z if self.slope == 1.0 else self.slope * z) + self.intercept

    def describe(self) -> str:
        if self.slope == 1.0:
            return f"shift {self.intercept:+.2f}"
        if self.intercept == 0.0:
            return f"temperature {1 / self.slope:.2f}"
        return f"slope {self.slope:.2f}, intercept {self.intercept:+.2f}"


@dataclass(frozen=True, init=False)
class Knots(_OnLogOdds):
    """Straight lines through the points (x, y), going on at the slopes `left` and `right`."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    left: float
    right: float
    kind: ClassVar[str] = "knots"

    def __init__(self, x: ArrayLike, y: ArrayLike, left: float = 1.0, right: float = 1.0) -> None:
        vars(self).update(x=_rising("x", x), y=_rising("y", y), left=left, right=right)
        _keep_numbers(self, "left", "right")
        _require_pairs(self.x, self.y)
        if min(self.left, self.right) <= 0:
            raise CalibratorError("it is not monotone increasing beyond its ends")

    @cached_property
    def _points(self) -> tuple[Floats, Floats]:
        return np.array(self.x), np.array(self.y)

    def __call__(self, z: Floats) -> Floats:
        mapped: Floats = np.interp(z, *self._points)
        mapped += self.left * np.minimum(z - self.x[0], 0.0)
        mapped += self.right * np.maximum(z - self.x[-1], 0.0)
        return mapped

    def describe(self) -> str:
        if len(self.x) == 2:
            return f"slope {np.ptp(self.y) / np.ptp(self.x):.3g} between 2 knots"
        return f"curve of {len(self.x)} knots"


@dataclass(frozen=True, init=False)
class _Staircase:
    edges: tuple[float, ...]
    levels: tuple[float, ...]

    def __init__(self, edges: ArrayLike, levels: ArrayLike) -> None:
        vars(self).update(edges=_rising("edges", edges), levels=_rising("levels", levels, True))
        if len(self.levels) != len(self.edges) + 1:
            raise CalibratorError("there must be one more level than there are edges")

    @cached_property
    def _table(self) -> tuple[Breaks, Floats]:
        return Breaks(self.edges), np.array(self.levels)

    def __call__(self, values: Floats) -> Floats:
        edges, levels = self._table
        mapped: Floats = levels[edges.passed(values)]
        return mapped

    def describe(self) -> str:
        return f"isotonic, {len(self.levels)} steps"


class Stairs(_Staircase, _OnLogOdds):
    """An isotonic step function with one more level than edges. An edge takes the upper level."""

    kind: ClassVar[str] = "stairs"


class ScoreStairs(_Staircase):
    """`Stairs` from probabilities to probabilities."""

    kind: ClassVar[str] = "score_stairs"
    takes: ClassVar[Scale] = "probability"
    gives: ClassVar[Scale] = "probability"

    def __init__(self, edges: ArrayLike, levels: ArrayLike) -> None:
        super().__init__(edges, levels)
        _require_probabilities(self.levels)


@dataclass(frozen=True, init=False)
class Lines:
    """Straight lines through the points (x, y), each on its own scale; level beyond the ends."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    takes: Scale
    gives: Scale
    kind: ClassVar[str] = "lines"

    def __init__(
        self, x: ArrayLike, y: ArrayLike, takes: Scale = "probability", gives: Scale = "probability"
    ) -> None:
        vars(self).update(x=_rising("x", x), y=_rising("y", y, True), takes=takes, gives=gives)
        _require_pairs(self.x, self.y)
        if not {takes, gives} <= set(get_args(Scale)):
            raise CalibratorError('a scale must be "probability" or "logit"')
        if gives == "probability":
            _require_probabilities(self.y)

    @cached_property
    def _table(self) -> tuple[Breaks, Floats, Floats, Floats, Floats]:
        """For each piece, the two level ends included: its first point, slope and last value."""
        x, y = np.array(self.x), np.array(self.y)
        slopes = np.pad(np.diff(y) / np.diff(x), 1)
        return Breaks(self.x), np.append(x[0], x), np.append(y[0], y), slopes, np.append(y, y[-1])

    def __call__(self, values: Floats) -> Floats:
        breaks, x, y, slopes, tops = self._table
        at = breaks.passed(values)
        # Rounding can carry a line past its end, and so above the next.
        mapped: Floats = np.fmin(y[at] + slopes[at] * (values - x[at]), tops[at])
        return mapped

    def describe(self) -> str:
        if self.gives == "logit":
            return "logistic in the score"
        return f"isotonic through {len(self.x)} points"


@dataclass(frozen=True, init=False)
class Spline(_OnLogOdds):
    """The cubics with these values and slopes at the knots x; straight beyond the ends."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    slopes: tuple[float, ...]
    kind: ClassVar[str] = "spline"

    def __init__(self, x: ArrayLike, y: ArrayLike, slopes: ArrayLike) -> None:
        rates = tuple(_finite("slopes", slopes).tolist())
        vars(self).update(x=_rising("x", x), y=_rising("y", y, True), slopes=rates)
        _require_pairs(self.x, self.y)
        _require_pairs(self.x, self.slopes)
        _, _, c1, c2, c3 = self.pieces[:, 1:-1]
        turn = np.clip(-c2 / np.where(c3 > 0, 3 * c3, np.inf), 0.0, np.diff(self.x))
        if min(self.slopes) < 0 or (c1 + turn * (2 * c2 + 3 * c3 * turn) < -1e-9).any():
            raise CalibratorError("it is not monotone increasing")

    @cached_property
    def pieces(self) -> Floats:
        """A column for each piece, the two ends included: its origin and four coefficients."""
        x, y, slopes = np.array([self.x, self.y, self.slopes])
        width = np.diff(x)
        mean = np.diff(y) / width
        square = (3 * mean - 2 * slopes[:-1] - slopes[1:]) / width
        cube = (slopes[:-1] + slopes[1:] - 2 * mean) / width**2
        at_origin = [np.append(values[0], values) for values in (x, y, slopes)]
        return np.array([*at_origin, np.pad(square, 1), np.pad(cube, 1)])

    @cached_property
    def _breaks(self) -> Breaks:
        return Breaks(self.x)

    def __call__(self, z: Floats) -> Floats:
        origin, c0, c1, c2, c3 = self.pieces.take(self._breaks.passed(z), axis=1)
        past = z - origin
        mapped: Floats = c0 + past * (c1 + past * (c2 + past * c3))
        return mapped

    def describe(self) -> str:
        return f"spline of {len(self.x)} knots"


@dataclass(frozen=True)
class Beta(_OnLogOdds):
    """Beta calibration (Kull, Silva Filho and Flach, 2017): a ln(s) - b ln(1 - s) + c."""

    a: float
    b: float
    c: float
    kind: ClassVar[str] = "beta"

    def __post_init__(self) -> None:
        _keep_numbers(self, "a", "b", "c")
        if min(self.a, self.b) < 0 or self.a == self.b == 0:
            raise CalibratorError(f"it is not monotone increasing: a={self.a:g}, b={self.b:g}")

    def __call__(self, z: Floats) -> Floats:
        size = abs(z)
        shared = np.log1p(np.exp(-size))
        log_score, log_rest = (z - size) / 2 - shared, -(z + size) / 2 - shared
        mapped: Floats = self.a * log_score - self.b * log_rest + self.c
        return mapped

    def describe(self) -> str:
        return f"beta ({self.a:.2f}, {self.b:.2f}, {self.c:+.2f})"


Step = Affine | Knots | Stairs | ScoreStairs | Lines | Spline | Beta

STEPS: dict[str, type[Step]] = {step.kind: step for step in get_args(Step)}


def _keep_numbers(step: object, *names: str) -> None:
    """Hold plain floats and no -0.0, so that equal steps have equal fingerprints."""
    for name in names:
        vars(step)[name] = value = float(getattr(step, name)) + 0.0
        if not math.isfinite(value):
            raise CalibratorError(f"its {name} is {value}, not a finite number")


def _finite(name: str, values: ArrayLike) -> Floats:
    array = np.asarray(values, dtype=np.float64) + 0.0
    if array.ndim != 1 or not np.isfinite(array).all():
        raise CalibratorError(f"its {name} must be a list of finite numbers")
    return array


def _rising(name: str, values: ArrayLike, may_repeat: bool = False) -> tuple[float, ...]:
    array = _finite(name, values)
    if (array[1:] < array[:-1] if may_repeat else array[1:] <= array[:-1]).any():
        raise CalibratorError(f"it is not monotone increasing: its {name} do not rise")
    return tuple(array.tolist())


def _require_probabilities(levels: tuple[float, ...]) -> None:
    if levels[0] < 0 or levels[-1] > 1:
        raise CalibratorError("it gives values outside [0, 1]")


def _require_pairs(x: tuple[float, ...], y: tuple[float, ...]) -> None:
    if not 0 < len(x) == len(y):
        raise CalibratorError("its lists must have the same length, of at least 1")
