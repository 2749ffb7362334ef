"""The period and the maturity that staged predictions `p` and labels `l` suggest."""

import math
from dataclasses import dataclass

from calwatch.core.times import DAY, HOUR, Period, spell
from calwatch.core.wording import count
from calwatch.tables.sql import Workspace, first_row

_SHARE = 0.995
_ROUND = [hours * HOUR for hours in (1, 6, 12)]
_ROUND += [days * DAY for days in (1, 2, 3, 5, 7, 14, 21, 30, 45, 60, 90, 120, 180, 270, 365)]
_FIRST_LABELS = "(SELECT id, min(ts) AS ts FROM l GROUP BY id)"


@dataclass(frozen=True)
class Suggestion:
    """One line of the proposed config, and the comment above it."""

    key: str
    value: object
    reason: str = ""


def period(db: Workspace) -> Suggestion:
    """The shortest usual period that holds some evidence, and is seldom empty."""
    rows, expected, span = first_row(
        db, "SELECT count(*), sum(least(score, 1 - score)), max(ts) - min(ts) FROM p"
    )
    days = max(span / DAY, 1.0)
    hourly = ["1h"] if days < 14 and expected / days > 24 * 50 else []
    usual = [*hourly, "1d", "7d", "1mo"]
    gap = _usual_gap(db)
    # Months differ in length, and a clock change shortens a day.
    spaced = [n for n in [*usual, "3mo", "12mo"] if Period.parse(n).length >= 0.9 * gap]
    for name in [n for n in spaced if n in usual] or spaced[:1] or ["12mo"]:
        periods = days * DAY / Period.parse(name).length
        if rows / periods >= 30 and expected / periods >= 1:
            break
    each = f"about {rows / max(periods, 1):,.0f} in each period"
    seen = f"{count(rows, 'prediction')} over {count(round(days), 'day')}"
    return Suggestion("period", name, f"{seen}: {each}.")


def _usual_gap(db: Workspace) -> int:
    """The median time between two days that have predictions; 0 where most days do."""
    (days,) = first_row(
        db,
        f"""SELECT median(gap) FROM (SELECT day - lag(day) OVER (ORDER BY day) AS gap
            FROM (SELECT DISTINCT ts // {DAY} AS day FROM p))""",
    )
    return round(days * DAY) if days and days > 1 else 0


def wait(db: Workspace, table: str, since: str) -> int | None:
    """The time from a column of staged predictions by which nearly all labels had come."""
    query = f"""SELECT quantile_disc(l.ts - {table}.{since}, {_SHARE})
        FROM {table} JOIN {_FIRST_LABELS} l USING (id)"""
    (found,) = first_row(db, query)
    return None if found is None else max(int(found), 0)


def maturity(db: Workspace, waited: int | None, anchors: dict[str, int]) -> Suggestion:
    """`waited` counts from the timestamp, and `anchors` from each other date column."""
    if waited is None:
        return _maturity_from_gaps(db)
    column = min(anchors, key=anchors.__getitem__, default=None)
    if column is not None and anchors[column] < waited / 2 and waited > 2 * DAY:
        plus = _round_up(anchors[column])
        return Suggestion(
            "maturity",
            {"column": column, "plus": plus},
            f"{_SHARE:.1%} of labels came within {plus} of {column!r}, but took up to"
            f" {_round_up(waited)} from the prediction. The column must be known at prediction"
            " time.",
        )
    reason = f"{_SHARE:.1%} of labels came within {_round_up(waited)} of their prediction."
    (span,) = first_row(db, "SELECT (SELECT max(ts) FROM l) - min(ts) FROM p")
    if waited > span / 2:
        reason += " The history is too short to show slower ones: raise this if there are any."
    return Suggestion("maturity", _round_up(waited), reason)


def _maturity_from_gaps(db: Workspace) -> Suggestion:
    """With no label times, the latest predictions that still lack labels hint at the wait."""
    (age,) = first_row(
        db,
        "SELECT max(ts) - max(ts) FILTER (id IN (SELECT id FROM l)) FROM p",
    )
    advice = "Set it to the longest that a label may take."
    if age is None:
        return Suggestion(
            "maturity",
            "30d",
            f"A GUESS: no row has a label. {advice} If a column holds it,"
            " name it with --column label=NAME.",
        )
    guessed = _round_up(max(age, DAY))
    return Suggestion(
        "maturity",
        guessed,
        f"A GUESS: the labels have no times, but reach to within {guessed} of the latest"
        f" prediction. {advice}",
    )


def _round_up(length: int) -> str:
    return spell(
        next((r for r in _ROUND if r >= length), math.ceil(length / (30 * DAY)) * 30 * DAY)
    )
