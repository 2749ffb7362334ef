"""The monotone maps that a calibrator is made of.

Most act on log-odds. The two `Score` steps act on probabilities, as other libraries' isotonic
calibrators do: a level of exactly 2% must still meet a target of 2% after it is imported.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from calwatch.engine.logodds import Floats


class CalibratorError(ValueError):
    """The numbers given do not make a finite, rising map."""


@dataclass(frozen=True)
class Affine:
    """slope * z + intercept: a prior shift, a temperature or Platt scaling."""

    slope: float = 1.0
    intercept: float = 0.0
    kind: ClassVar[str] = "affine"
    on_log_odds: ClassVar[bool] = True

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
class Knots:
    """Straight lines through the points (x, y), going on at the slopes `left` and `right`."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    left: float
    right: float
    kind: ClassVar[str] = "knots"
    on_log_odds: ClassVar[bool] = True

    def __init__(self, x: ArrayLike, y: ArrayLike, left: float = 1.0, right: float = 1.0) -> None:
        vars(self).update(x=_rising("x", x), y=_rising("y", y), left=left, right=right)
        _keep_numbers(self, "left", "right")
        if not 0 < len(self.x) == len(self.y):
            raise CalibratorError("x and y must have the same length, of at least 1")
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
    def _table(self) -> tuple[Floats, Floats]:
        return np.array(self.edges), np.array(self.levels)

    def __call__(self, values: Floats) -> Floats:
        edges, levels = self._table
        return levels[edges.searchsorted(values, side="right")]

    def describe(self) -> str:
        return f"isotonic, {len(self.levels)} steps"


class Stairs(_Staircase):
    """An isotonic step function with one more level than edges. An edge takes the upper level."""

    kind: ClassVar[str] = "stairs"
    on_log_odds: ClassVar[bool] = True


class ScoreStairs(_Staircase):
    """`Stairs` from probabilities to probabilities."""

    kind: ClassVar[str] = "score_stairs"
    on_log_odds: ClassVar[bool] = False

    def __init__(self, edges: ArrayLike, levels: ArrayLike) -> None:
        super().__init__(edges, levels)
        _require_probabilities(self.levels)


@dataclass(frozen=True, init=False)
class ScoreLines:
    """Straight lines through the probabilities (x, y), level beyond the ends."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    kind: ClassVar[str] = "score_lines"
    on_log_odds: ClassVar[bool] = False

    def __init__(self, x: ArrayLike, y: ArrayLike) -> None:
        vars(self).update(x=_rising("x", x), y=_rising("y", y, True))
        if not 0 < len(self.x) == len(self.y):
            raise CalibratorError("x and y must have the same length, of at least 1")
        _require_probabilities(self.y)

    @cached_property
    def _points(self) -> tuple[Floats, Floats]:
        return np.array(self.x), np.array(self.y)

    def __call__(self, scores: Floats) -> Floats:
        # Rounding can carry a line past its end, and so past 1.
        return np.minimum(np.interp(scores, *self._points), self.y[-1])

    def describe(self) -> str:
        return f"isotonic through {len(self.x)} points"


@dataclass(frozen=True)
class Beta:
    """Beta calibration (Kull, Silva Filho and Flach, 2017): a ln(s) - b ln(1 - s) + c."""

    a: float
    b: float
    c: float
    kind: ClassVar[str] = "beta"
    on_log_odds: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _keep_numbers(self, "a", "b", "c")
        if min(self.a, self.b) < 0 or self.a == self.b == 0:
            raise CalibratorError(f"it is not monotone increasing: a={self.a:g}, b={self.b:g}")

    def __call__(self, z: Floats) -> Floats:
        shared = np.log1p(np.exp(-np.abs(z)))
        return (
            self.b * (np.maximum(z, 0.0) + shared) + self.a * (np.minimum(z, 0.0) - shared) + self.c
        )

    def describe(self) -> str:
        return f"beta ({self.a:.2f}, {self.b:.2f}, {self.c:+.2f})"


Step = Affine | Knots | Stairs | ScoreStairs | ScoreLines | Beta

STEPS: dict[str, type[Step]] = {
    step.kind: step for step in (Affine, Knots, Stairs, ScoreStairs, ScoreLines, Beta)
}


def merged(first: Step, second: Step) -> Step | None:
    """One step that does `first` and then `second`, where there is one."""
    if isinstance(first, Stairs) and second.on_log_odds:
        levels = second(np.array(first.levels))
        rises = np.diff(levels) > 0
        return Stairs(np.array(first.edges)[rises], levels[np.append(True, rises)])
    if isinstance(first, Affine) and isinstance(second, Affine):
        return Affine(first.slope * second.slope, first.intercept * second.slope + second.intercept)
    if isinstance(first, Affine | Knots) and isinstance(second, Affine | Knots):
        return _merged_lines(first, second)
    return None


def _merged_lines(first: Affine | Knots, second: Affine | Knots) -> Knots:
    x = np.array(first.x if isinstance(first, Knots) else ())
    if isinstance(second, Knots):
        x = np.union1d(x, _inverted(first)(np.array(second.x)))
    y = second(first(x))
    # Knots that coincide but for rounding would make a line that does not rise.
    distinct = np.append(True, (np.diff(x) > 1e-12) & (np.diff(np.maximum.accumulate(y)) > 1e-12))
    (left, right), (then_left, then_right) = _end_slopes(first), _end_slopes(second)
    return Knots(x[distinct], y[distinct], left * then_left, right * then_right)


def _inverted(step: Affine | Knots) -> Affine | Knots:
    if isinstance(step, Affine):
        return Affine(1 / step.slope, -step.intercept / step.slope)
    return Knots(step.y, step.x, 1 / step.left, 1 / step.right)


def _end_slopes(step: Affine | Knots) -> tuple[float, float]:
    return (step.slope, step.slope) if isinstance(step, Affine) else (step.left, step.right)


def _keep_numbers(step: object, *names: str) -> None:
    """Hold plain floats and no -0.0, so that equal steps have equal fingerprints."""
    for name in names:
        vars(step)[name] = value = float(getattr(step, name)) + 0.0
        if not math.isfinite(value):
            raise CalibratorError(f"its {name} is {value}, not a finite number")


def _rising(name: str, values: ArrayLike, may_repeat: bool = False) -> tuple[float, ...]:
    array = np.asarray(values, dtype=np.float64) + 0.0
    if array.ndim != 1 or not np.isfinite(array).all():
        raise CalibratorError(f"its {name} must be a list of finite numbers")
    if (array[1:] < array[:-1] if may_repeat else array[1:] <= array[:-1]).any():
        raise CalibratorError(f"it is not monotone increasing: its {name} do not rise")
    return tuple(array.tolist())


def _require_probabilities(levels: tuple[float, ...]) -> None:
    if levels[0] < 0 or levels[-1] > 1:
        raise CalibratorError("it gives values outside [0, 1]")
