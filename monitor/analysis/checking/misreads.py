"""Refusing a verdict where the rows that were left out, or wrongly paired, could change it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calwatch.analysis.checking.settings import AnalysisSettings
from calwatch.errors import InputError
from calwatch.tables import Reading, doubts
from calwatch.tables.sql import Workspace, first_row

_FEW_ROWS = 5
"""This many bad rows are reported, and never stop a check."""
_MOST_CONTRADICTED = 0.05
"""The share of predictions that may be later ones under an id already seen."""
_MOST_SHIFT = 0.1
"""How far lost rows may be able to move the overall error, in log-odds, or the tolerance."""


@dataclass(frozen=True)
class SetAside:
    """The rows of one input that could not be read."""

    source: str
    rows: int
    examples: tuple[tuple[int, str], ...]
    """The first few lines, with their reasons."""


def refuse_contradictions(db: Workspace, name: str, later: int, reading: Reading) -> None:
    """`later` predictions differ from the first under their id."""
    (rows,) = first_row(db, "SELECT count(*) FROM p")
    if later > max(_FEW_ROWS, _MOST_CONTRADICTED * rows):
        raise doubts.shared_ids(name, later, rows, reading)


def as_table(arrays: Mapping[str, NDArray[Any]]) -> object:
    """For DuckDB, which would load pandas to read the arrays themselves."""
    import pyarrow as pa

    from calwatch.core.arrays import numbers

    return pa.table({name: numbers(array) for name, array in arrays.items()})


def refuse_respelt_ids(db: Workspace, predictions: str, labels: str) -> None:
    """Refuse labels that miss their predictions only by case, leading zeros or a final ".0"."""
    loose = r"regexp_replace(lower(id), '^0+|\.0+$', '', 'g')"
    number, ours, theirs = first_row(
        db,
        f"""SELECT count(*), min(a.id), arg_min(b.id, a.id)
            FROM (SELECT id, {loose} AS key FROM p ANTI JOIN l USING (id)) a
            JOIN (SELECT id, {loose} AS key FROM l ANTI JOIN p USING (id)) b USING (key)""",
    )
    if number > _FEW_ROWS:
        raise InputError(
            f"{labels}: {number:,} of its ids are spelt otherwise than in {predictions}, such as"
            f" {theirs!r} for {ours!r}. Ids are compared as text: export both alike"
        )


def refuse_predicted_class(
    db: Workspace, arrays: Mapping[str, NDArray[Any]], name: str, reading: Reading
) -> None:
    """Refuse joined labels that are only the scores, cut at a threshold."""
    db.register("joined", as_table({key: arrays[key] for key in ("score", "label")}))
    doubts.refuse_predicted_class(db, "joined", name, reading)


def refuse_lost_outcomes(
    lost: int,
    set_aside: Sequence[SetAside],
    arrays: Mapping[str, NDArray[Any]],
    settings: AnalysisSettings,
) -> None:
    """`lost` rows were set aside for something other than their score.

    What spoilt them may go with the outcome, as a comment that only fraud cases have does. If all
    were of the rarer class, its log-odds would be short by about their share of it.
    """
    events = arrays.get("events", arrays["label"])
    others = (events < arrays.get("trials", 1)) & (
        (events >= 0) | (settings.unlabelled == "negative")
    )
    rarer = min(np.count_nonzero(events > 0), np.count_nonzero(others))
    if lost > max(_FEW_ROWS, max(_MOST_SHIFT, settings.tolerance) * rarer):
        worst = max(set_aside, key=lambda bad: bad.rows)
        line, reason = worst.examples[0]
        raise InputError(
            f"{worst.source}: {lost:,} rows cannot be read, which could change the answer, as only"
            f" {rarer:,} of the rest have the rarer outcome. One is line {line}: {reason}. Mend"
            " them, or take them out of the export"
        )
