"""A calibrator as one SQL expression, for scoring where the rows lie.

SQL cannot name an intermediate value inside an expression, so nesting one CASE in another would
multiply their sizes. Every step's breaks are instead carried back to the raw score, and each
stretch between two of them gets its own short formula.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from calwatch.calibrators.dialects import Dialect, dialect_named
from calwatch.engine.calibrator import CLIP, TRUTHS, WHOLE, Calibrator, Scale, rescaled
from calwatch.engine.calibrator.inverse import preimage
from calwatch.engine.calibrator.steps import (
    Affine,
    Beta,
    Knots,
    Lines,
    ScoreStairs,
    Spline,
    Stairs,
    Step,
)
from calwatch.engine.logodds import Floats

_FAR = 500.0
"""Log-odds are held within this, since PostgreSQL's EXP fails where others saturate."""

_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?"


@dataclass(frozen=True)
class _Stage:
    forward: Callable[[Floats], Floats]
    breaks: Sequence[float]
    formulas: Sequence[str | None]
    """One more than the breaks, with {0} for the input; None where the stage is constant."""


def to_sql(calibrator: Calibrator, score: str = "score", dialect: str = "standard") -> str:
    """SQL for the calibrated probability, from the score and segment columns.

    A score that is NULL or outside [0, 1] gives NULL. `dialect` is "standard", "postgresql",
    "duckdb", "trino", "sqlite", "mysql" or "mariadb".
    """
    sql = dialect_named(dialect)
    if not calibrator.offsets:
        return sql.preamble + _cases(_stages(calibrator, "probability"), sql.name(score), sql)
    terms = [_cases(_stages(calibrator, "logit"), sql.name(score), sql)]
    terms += [_offset(column, by_value, sql) for column, by_value in calibrator.offsets.items()]
    return sql.preamble + "1 / (1 + EXP(-(\n" + "\n+ ".join(terms) + "\n)))"


def _stages(calibrator: Calibrator, wanted: Scale) -> list[_Stage]:
    stages: list[_Stage] = []
    scale: Scale = "probability"
    for step in calibrator.steps:
        stages += [*_rescaling(scale, step.takes), _stage(step)]
        scale = step.gives
        if scale == "logit":
            stages.append(_Stage(lambda z: z.clip(-_FAR, _FAR), (-_FAR, _FAR), (None, "{0}", None)))
    return stages + _rescaling(scale, wanted)


def _rescaling(scale: Scale, wanted: Scale) -> list[_Stage]:
    forward = partial(rescaled, scale=scale, wanted=wanted)
    if scale == wanted:
        return []
    if wanted == "logit":
        return [_Stage(forward, (CLIP, 1 - CLIP), (None, "LN({0} / (1 - {0}))", None))]
    return [_Stage(forward, (), ("(1 / (1 + EXP(-{0})))",))]


def _stage(step: Step) -> _Stage:
    match step:
        case Affine():
            return _Stage(step, (), [_polynomial(0.0, step.intercept, step.slope)])
        case Knots():
            left = _polynomial(step.x[0], step.y[0], step.left)
            right = _polynomial(step.x[-1], step.y[-1], step.right)
            return _Stage(step, step.x, [left, *_lines(step), right])
        case Lines():
            return _Stage(step, step.x, [None, *_lines(step), None])
        case Spline():
            return _Stage(step, step.x, [_polynomial(*piece) for piece in step.pieces.T])
        case Stairs() | ScoreStairs():
            return _Stage(step, step.edges, [None] * len(step.levels))
        case Beta():
            a, b, c = map(_number, (step.a, step.b, step.c))
            formula = f"({b} * LN(1 + EXP({{0}})) - {a} * LN(1 + EXP(-{{0}})) + {c})"
            return _Stage(step, (), [formula])


def _lines(step: Knots | Lines) -> list[str | None]:
    slopes = np.diff(step.y) / np.diff(step.x)
    return [_polynomial(*line) for line in zip(step.x[:-1], step.y[:-1], slopes, strict=True)]


def _polynomial(origin: float, *coefficients: float) -> str | None:
    if not any(coefficients[1:]):
        return None
    past = f"({{0}} - {_number(origin)})" if origin else "{0}"
    return reduce(lambda inner, c: f"({c} + {past} * {inner})", map(_number, coefficients[::-1]))


def _cases(stages: list[_Stage], score: str, sql: Dialect) -> str:
    starts = np.zeros(1)
    for i, stage in enumerate(stages):
        breaks = np.array(stage.breaks, dtype=np.float64)
        before = partial(_through, stages[:i])
        least, _ = preimage(before, breaks, np.full_like(breaks, np.inf), (0.0, 1.0))
        starts = np.union1d(starts, least[~np.isnan(least)])
    formulas = [_formula(stages, start, f"CAST({score} AS {sql.double})") for start in starts]
    # The cast makes the whole a double, even where every other branch is a constant.
    lines = [f"CASE WHEN {score} < 0 THEN CAST(NULL AS {sql.double})"]
    for end, formula, following in zip(starts[1:], formulas, formulas[1:], strict=False):
        if formula != following:
            lines.append(f"WHEN {score} < {_number(end)} THEN {formula}")
    return "\n  ".join([*lines, f"WHEN {score} <= 1 THEN {formulas[-1]}"]) + "\nEND"


def _through(stages: list[_Stage], values: Floats) -> Floats:
    return reduce(lambda so_far, stage: stage.forward(so_far), stages, values)


def _formula(stages: list[_Stage], start: float, score: str) -> str:
    """The formula of the stretch of scores that begins at `start`."""
    value, text = np.array([start]), score
    for stage in stages:
        formula = stage.formulas[bisect_right(stage.breaks, value[0])]
        if formula is None:
            return _number(_through(stages, np.array([start]))[0])
        value, text = stage.forward(value), formula.format(text)
    return text


def _offset(column: str, by_value: Mapping[str, float], sql: Dialect) -> str:
    """Matches what `segment_text` spells alike, with no regular expression: SQLite has none."""
    text = f"COALESCE(TRIM(CAST({sql.name(column)} AS {sql.varchar})), '')"
    numbers = {_as_in_trino(v): by for v, by in by_value.items() if re.fullmatch(_NUMBER, v)}
    wholes = {f"{v}.": by for v, by in by_value.items() if re.match(WHOLE, f"{v}.")}
    truths = {v: by for v, by in by_value.items() if v in TRUTHS}
    if not sql.has_booleans and not numbers:
        by_value = {**by_value, **{str(int(v == "true")): by for v, by in truths.items()}}
    bits = {bit: by_value[str(n)] for n, bit in enumerate(sql.bits) if str(n) in by_value}
    spellings = {
        sql.without_zeros.format(text): wholes,
        f"LOWER({text})": truths,
        text: {**bits, **numbers, **by_value},
    }
    otherwise = "0"
    for operand, offsets in spellings.items():
        if cases := [f"WHEN {sql.text(v)} THEN {_number(by)}" for v, by in offsets.items()]:
            exact = sql.exact.format(operand)
            otherwise = "\n  ".join([f"CASE {exact}", *cases, f"ELSE {otherwise}"]) + "\nEND"
    return otherwise


def _as_in_trino(number: str) -> str:
    """It casts the double 25 to 2.5E1."""
    return _number(float(number)).strip("()").upper().replace("+", "")


def _number(value: float) -> str:
    """With an exponent, which makes it a double and not a decimal in DuckDB and Trino."""
    text = np.format_float_scientific(value, trim="0", exp_digits=1)
    return f"({text})" if value < 0 else text
