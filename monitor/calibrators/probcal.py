"""Importing probcal's calibrators, under the fingerprint that their certificates carry."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from calwatch.engine.calibrator import Calibrator, CalibratorError
from calwatch.engine.calibrator.steps import Affine, Beta, Lines, ScoreStairs, Spline, Step
from calwatch.engine.logodds import Floats
from calwatch.errors import InputError

Document = Mapping[str, Any]

_NOT_FINGERPRINTED = {"fitted_at_utc", "probcal_version", "timestamp_"}


def from_probcal(source: Any, *, segment_column: str | None = None) -> Calibrator:
    """Import a fitted probcal calibrator, or its `to_dict()`.

    probcal keeps a segmented calibrator's values but not the name of their column.
    """
    document = source if isinstance(source, Mapping) else source.to_dict()
    name = f"probcal's {document.get('class')}"
    if (schema := document.get("probcal_schema")) != 1:
        raise InputError(f"{name} has the schema {schema!r}; this release reads 1")
    try:
        offsets = _offsets(document, segment_column)
        return Calibrator(_steps(document), offsets, alias=_fingerprint(document))
    except CalibratorError as error:
        raise InputError(f"{name} is refused: {error}") from None
    except KeyError as error:
        raise InputError(f"{name} is malformed: it has no {error}") from None
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{name} is malformed: {error}") from None


def _steps(document: Document) -> tuple[Step, ...]:
    if (convert := _CONVERTERS.get(document["class"])) is None:
        raise CalibratorError(f"{document['class']} is not a calibrator that calwatch knows")
    return convert(document, document["state"])


def _chain(*documents: Document) -> tuple[Step, ...]:
    return tuple(step for document in documents for step in _steps(document))


def _beta(_: Document, state: Document) -> tuple[Step, ...]:
    a, b, c = state["a_"], state["b_"], state["c_"]
    return (Affine(a, c) if a == b else Beta(a, b, c),)


def _isotonic(document: Document, state: Document) -> tuple[Step, ...]:
    first, last = np.array([state["block_first_s_"], state["block_last_s_"]])
    if document["params"]["interpolation"] == "linear":
        return (Lines(0.5 * (first + last), state["block_mean_"]),)
    return (ScoreStairs(first[1:], state["block_mean_"]),)


def _spline(_: Document, state: Document) -> tuple[Step, ...]:
    """The natural cubic basis of Hastie, Tibshirani and Friedman (5.4), at its own knots."""
    knots, theta = np.array(state["knots_"]), np.array(state["theta_"])
    past = np.maximum(knots[:, None] - knots[:-1], 0.0)

    def bend(power: int) -> Floats:
        terms = past**power / (knots[-1] - knots[:-1])
        return np.asarray((terms[:, :-1] - terms[:, -1:]) @ theta[2:])

    return (Spline(knots, theta[0] + theta[1] * knots + bend(3), theta[1] + 3 * bend(2)),)


def _tabulated(document: Document, edges: list[Any]) -> tuple[Step, ...]:
    """A step function that only probcal can evaluate, asked on and just above each edge."""
    try:
        from probcal import BaseCalibrator
    except ImportError:
        raise CalibratorError("reading this kind needs `pip install calwatch[probcal]`") from None
    breaks = np.concatenate([_array(part) for part in edges])
    scores = np.unique(np.clip([0.0, *breaks, *np.nextafter(breaks, 1.0)], 0.0, 1.0))
    levels = BaseCalibrator.from_dict(dict(document)).predict_proba(scores)
    highest = np.maximum.accumulate(levels)
    if (highest - levels).max() > 1e-12:
        raise CalibratorError("it is not monotone increasing")
    rises = np.diff(highest) > 0
    return (ScoreStairs(scores[1:][rises], highest[np.append(True, rises)]),)


def _array(stored: Any) -> Floats:
    return np.array(stored["__ndarray__"] if isinstance(stored, dict) else stored, dtype=np.float64)


def _inner(stored: Document) -> Document:
    document: Document = stored["__probcal__"]
    return document


_CONVERTERS: dict[str, Callable[[Document, Document], tuple[Step, ...]]] = {
    "BBQCalibrator": lambda d, s: _tabulated(d, s["model_edges_"]),
    "BetaCalibrator": _beta,
    "CalibratedModel": lambda d, s: _chain(s["calibrator"], *s["offsets"]),
    "CalibratorSelector": lambda d, s: _steps(_inner(s["best_calibrator_"])),
    "CenteredIsotonicCalibrator": lambda d, s: (Lines(s["block_center_s_"], s["block_mean_"]),),
    "Chain": lambda d, s: _chain(*s["stages"]),
    "CrossVennAbersCalibrator": lambda d, s: _tabulated(
        d, [_inner(fold)["state"]["scores_"] for fold in s["ivaps_"]]
    ),
    "ENIRCalibrator": lambda d, s: _tabulated(d, [s["scores_"]]),
    "HistogramBinningCalibrator": lambda d, s: (ScoreStairs(s["edges_"], s["bin_rate_"]),),
    "IsotonicCalibrator": _isotonic,
    "LogitOffset": lambda d, s: (Affine(1.0, s["delta_"]),),
    "PlattCalibrator": lambda d, s: (Affine(s["a_"], s["b_"]),),
    "ScalingBinningCalibrator": lambda d, s: (
        *_steps(_inner(s["platt_"])),
        ScoreStairs(s["edges_"], s["bin_value_"]),
    ),
    "SegmentedCalibrator": lambda d, s: _steps(_inner(s["base_"])),
    "SplineCalibrator": _spline,
    "TemperatureCalibrator": lambda d, s: (Affine(1.0 / s["T_"], 0.0),),
    "VennAbersCalibrator": lambda d, s: _tabulated(d, [s["scores_"]]),
}


def _offsets(document: Document, column: str | None) -> dict[str, dict[str, float]]:
    state = document["state"]
    match document["class"]:
        case "Chain":
            return _offsets(state["stages"][0], column)
        case "CalibratedModel":
            return _offsets(state["calibrator"], column)
        case "CalibratorSelector":
            return _offsets(_inner(state["best_calibrator_"]), column)
        case "SegmentedCalibrator" if any(state["delta_tilde_"]):
            if column is None:
                raise CalibratorError("name the column of its segments, with --segment-column")
            return {column: dict(zip(state["segments_"], state["delta_tilde_"], strict=True))}
    return {}


def _fingerprint(document: Document) -> str:
    text = json.dumps(_lasting(document), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _lasting(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _lasting(v) for key, v in value.items() if key not in _NOT_FINGERPRINTED}
    return [_lasting(item) for item in value] if isinstance(value, list) else value
