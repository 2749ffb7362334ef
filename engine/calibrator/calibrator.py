"""One pooled curve, plus a log-odds offset for each value of some segment columns."""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from calwatch.engine.calibrator.inverse import UnreachableTargetError, buffered, preimage
from calwatch.engine.calibrator.merging import merged
from calwatch.engine.calibrator.steps import STEPS, Affine, CalibratorError, Scale, Step
from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.outcomes import MISSING, Column, Segment

SCHEMA = 1

CLIP = 1e-12
"""A probability is kept this far from 0 and 1 when its log-odds are taken, as in probcal."""

_BLOCK = 16_384
"""Scores are mapped in blocks whose temporaries stay in the processor's cache."""

TRUTHS = ("true", "false")
WHOLE = r"^(-?[0-9]+)[.]0*$"
"""A whole number written as a fraction. Python, DuckDB, PostgreSQL and Trino read it alike."""

_NO_CHANGE = Affine()


def prior_shift(from_rate: float, to_rate: float) -> float:
    """The log-odds offset that carries probabilities from one base rate to another."""
    if not (0 < from_rate < 1 and 0 < to_rate < 1):
        raise CalibratorError("a base rate must lie strictly between 0 and 1")
    return float(logit(to_rate) - logit(from_rate))


@dataclass(frozen=True)
class Calibrator:
    """Steps applied in order, then a row's offsets. `Calibrator()` is the identity."""

    steps: tuple[Step, ...] = ()
    offsets: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """By column and value. An unseen value adds 0."""
    alias: str | None = None
    """The fingerprint that it had in the library it was imported from. Any change drops it."""

    is_monotone_: ClassVar[bool] = True

    def __post_init__(self) -> None:
        steps = tuple(step for step in self.steps if step != _NO_CHANGE)
        vars(self).update(steps=steps, offsets=_tidy(self.offsets))

    def __hash__(self) -> int:
        return hash(self.steps)

    # On log-odds, for fitting and judging.

    def curve(self, z: ArrayLike) -> Floats:
        """The pooled curve, from raw log-odds to calibrated log-odds."""
        return rescaled(*self._through_steps(np.asarray(z, dtype=np.float64), "logit"), "logit")

    def log_odds(self, z: ArrayLike, columns: Mapping[str, Column]) -> Floats:
        """The curve plus each row's offsets. An absent column counts as missing values."""
        return self.curve(z) + self.row_offsets(columns) if self.offsets else self.curve(z)

    def row_offsets(self, columns: Mapping[str, Column]) -> Floats | float:
        total: Floats | float = 0.0
        for name, by_value in self.offsets.items():
            if column := columns.get(name):
                table = np.array([by_value.get(value, 0.0) for value in column.values])
                total = total + table[column.codes]
            else:
                total = total + by_value.get(MISSING, 0.0)
        return total

    # On probabilities: the protocol that treecf and probcal share.

    def predict_proba(self, scores: ArrayLike) -> Floats:
        """Calibrate by the pooled curve; `for_segment` gives a segment's own map."""
        array = _as_scores(scores)
        if array.size == 1:  # numpy's scalars give the same bits as its arrays, and cost less
            return np.array(self._probabilities(array.flat[0]), ndmin=array.ndim)  # type: ignore[arg-type]
        if array.size <= _BLOCK:
            return self._probabilities(array)
        flat, result = array.ravel(), np.empty(array.size)
        for start in range(0, array.size, _BLOCK):
            result[start : start + _BLOCK] = self._probabilities(flat[start : start + _BLOCK])
        return result.reshape(array.shape)

    def predict_rows(self, scores: ArrayLike, columns: Mapping[str, Column]) -> Floats:
        """Calibrate each row by its own segment's map, to the same bits as `for_segment`."""
        return self.predict_offset(scores, self.row_offsets(columns))

    def predict_offset(self, scores: ArrayLike, offsets: Floats | float) -> Floats:
        """Calibrate by the pooled curve and the rows' `row_offsets`."""
        if not np.any(offsets):
            return self.predict_proba(scores)
        values, scale = self._through_steps(_as_scores(scores), "probability")
        shifted = expit(rescaled(values, scale, "logit") + offsets)
        return shifted if scale == "logit" else np.where(offsets == 0.0, values, shifted)

    def interval_inverse(
        self,
        lo: float,
        hi: float,
        *,
        space: Scale = "probability",
        buffer_logit: float = 0.0,
    ) -> tuple[float, float]:
        """The least and greatest raw score that the pooled curve takes into [lo, hi].

        With a buffer, the target is first shrunk by that many log-odds at each bound other
        than 0 and 1. In the space "logit", the raw scores 0 and 1 are -inf and +inf.
        """
        if not 0 <= lo <= hi <= 1:
            raise ValueError(f"a target needs 0 <= lo <= hi <= 1, not [{lo}, {hi}]")
        if not 0 <= buffer_logit < math.inf:
            raise ValueError(f"buffer_logit must be finite and at least 0, not {buffer_logit}")
        if space not in ("probability", "logit"):
            raise ValueError(f'space must be "probability" or "logit", not {space!r}')
        (least,), (greatest,) = self.preimages(*buffered([lo], [hi], buffer_logit), space)
        if math.isnan(least):
            raise UnreachableTargetError(self._why_unreachable(lo, hi, buffer_logit))
        return float(least), float(greatest)

    def preimages(
        self, lo: Floats, hi: Floats, space: Scale = "logit", offsets: Floats | float = 0.0
    ) -> tuple[Floats, Floats]:
        """`interval_inverse` for many targets, with NaN for those that cannot be reached."""
        each = np.reshape(offsets, (-1, 1))
        if space == "probability":
            return preimage(lambda s: self.predict_offset(s, each), lo, hi, (0.0, 1.0))
        return preimage(lambda z: self.predict_offset(expit(z), each), lo, hi, (-np.inf, np.inf))

    # New calibrators from this one.

    def then(self, step: Step) -> "Calibrator":
        """Append a step to the pooled curve, merging it into the last where that is exact."""
        if step == _NO_CHANGE:
            return self
        kept = list(self.steps)
        while kept and (both := merged(kept[-1], step)):
            kept.pop()
            step = both
        return Calibrator((*kept, step), self.offsets)

    def shifted(self, offset: float) -> "Calibrator":
        return self.then(Affine(1.0, offset))

    def with_offsets(self, offsets: Mapping[str, Mapping[str, float]]) -> "Calibrator":
        changed = Calibrator(self.steps, offsets)
        return self if changed.offsets == self.offsets else changed

    def for_segment(
        self, segment: Mapping[str, object] | Segment = (), /, **values: object
    ) -> "Calibrator":
        """The one map of rows with these values, as `for_segment(channel="web")`.

        Every column that has offsets must be named, with None for a missing value.
        """
        if not self.offsets:
            return self
        given = {**dict(segment), **values}
        if absent := [name for name in self.offsets if name not in given]:
            raise CalibratorError(f"this calibrator differs by {', '.join(absent)}: give a value")
        # Not merged into the curve, which would round differently from `predict_rows`.
        return Calibrator((*self.steps, Affine(1.0, self.segment_offset(given))))

    def segment_offset(self, segment: Mapping[str, object]) -> float:
        """The sum of a segment's offsets; NaN if it lacks a column that has them."""
        total = 0.0
        for name, by_value in self.offsets.items():
            total += by_value.get(segment_text(segment[name]), 0.0) if name in segment else math.nan
        return total

    # What it is.

    def describe(self) -> str:
        curve = ", then ".join(step.describe() for step in self.steps)
        offsets = f"offsets by {' and '.join(self.offsets)}" if self.offsets else ""
        return "; ".join(filter(None, (curve, offsets))) or "identity"

    def fingerprint(self) -> str:
        return self.alias or self._digest

    def to_dict(self) -> dict[str, Any]:
        document = self._content()
        if self.alias:
            document["alias"] = {"fingerprint": self.alias, "of": self._digest}
        return document

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Calibrator":
        try:
            if (schema := document["calwatch_calibrator"]) != SCHEMA:
                raise CalibratorError(f"its schema is {schema!r}; this release reads {SCHEMA}")
            plain = cls(tuple(map(_step, document["steps"])), document["offsets"])
            alias = document.get("alias")
            # An edited copy must not pass for the calibrator that was imported.
            if alias and alias["of"] == plain._digest:
                return cls(plain.steps, plain.offsets, str(alias["fingerprint"]))
        except CalibratorError:
            raise
        except KeyError as error:
            raise CalibratorError(f"it has no {error}") from None
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise CalibratorError(f"it is malformed: {error}") from None
        return plain

    def _content(self) -> dict[str, Any]:
        return {
            "calwatch_calibrator": SCHEMA,
            "steps": [{"kind": step.kind, **_parameters(step)} for step in self.steps],
            "offsets": {name: dict(by_value) for name, by_value in self.offsets.items()},
        }

    @cached_property
    def _digest(self) -> str:
        text = json.dumps(self._content(), sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()

    def _through_steps(self, values: Floats, scale: Scale) -> tuple[Floats, Scale]:
        """Change scale only where a step needs it, so that exact values stay exact."""
        for step in self.steps:
            values, scale = step(rescaled(values, scale, step.takes)), step.gives
        return values, scale

    def _probabilities(self, scores: Floats) -> Floats:
        if not self.steps:
            return scores.copy()
        return rescaled(*self._through_steps(scores, "probability"), "probability")

    def _why_unreachable(self, lo: float, hi: float, buffer: float) -> str:
        target = f"[{lo:g}, {hi:g}]" + (f" with a buffer of {buffer:g}" if buffer else "")
        inner_lo, inner_hi = buffered(lo, hi, buffer)
        least, greatest = self._probabilities(np.array([0.0, 1.0]))
        if inner_lo > inner_hi:
            return f"nothing is left of the target {target}; use a smaller buffer"
        if inner_lo > greatest or inner_hi < least:
            return f"no score reaches {target}: the calibrator gives {least:g} to {greatest:g}"
        return f"no score reaches {target}: the calibrator steps over it"


def rescaled(values: Floats, scale: Scale, wanted: Scale) -> Floats:
    if scale == wanted:
        return values
    one = isinstance(values, float)
    if wanted == "probability":
        # `expit` spends most of one value's time in guarding against overflow.
        return 1.0 / (1.0 + np.exp(-values)) if one and values > -700 else expit(values)
    inside: Any = min(max(float(values), CLIP), 1 - CLIP) if one else values.clip(CLIP, 1 - CLIP)
    log_odds: Floats = np.log(inside / (1.0 - inside))
    return log_odds


def segment_text(value: object) -> str:
    """A segment's value as tables are read: trimmed text, with None, NaN and NA as missing."""
    if isinstance(value, str):
        return _respelt(unicodedata.normalize("NFC", value.strip()))
    text = str(value)
    return MISSING if text in ("None", "nan", "<NA>", "NaT") else _respelt(text)


def _respelt(text: str) -> str:
    """A typed source holds true and 2 where a CSV file of the same rows has True and 2.0."""
    if "." in text:
        return re.sub(WHOLE, r"\1", text)
    return lower if (lower := text.lower()) in TRUTHS else text


def _as_scores(scores: ArrayLike) -> Floats:
    array = np.array(scores, dtype=np.float64, copy=None, ndmin=1)
    if array.size == 1:
        valid = 0.0 <= array.item() <= 1.0
    else:
        valid = array.size == 0 or bool(array.min() >= 0.0 and array.max() <= 1.0)
    if not valid:
        bad = array[~((array >= 0.0) & (array <= 1.0))][0]
        raise ValueError(f"a score must be a probability in [0, 1], not {bad}")
    return array


def _tidy(offsets: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Spelt one way, sorted and without zeros, so that equal maps have equal content."""
    tidy = {}
    for name, by_value in sorted(offsets.items()):
        spelt: dict[str, float] = {}
        for value, offset in by_value.items():
            if not math.isfinite(offset := float(offset)):
                raise CalibratorError(f"an offset by {name} is not a finite number")
            if spelt.setdefault(text := _respelt(str(value)), offset) != offset:
                raise CalibratorError(f"{name} has two offsets for {text!r}, spelt in two ways")
        if kept := {value: offset for value, offset in sorted(spelt.items()) if offset != 0}:
            tidy[name] = kept
    return tidy


def _parameters(step: Step) -> dict[str, Any]:
    values = {item.name: getattr(step, item.name) for item in fields(step)}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def _step(document: Mapping[str, Any]) -> Step:
    parameters = dict(document)
    if (kind := parameters.pop("kind")) not in STEPS:
        raise CalibratorError(f"it has a step of the unknown kind {kind!r}")
    return STEPS[kind](**parameters)
