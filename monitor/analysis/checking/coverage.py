"""Which rows are evidence, and what became of the others."""

from dataclasses import dataclass, replace

import numpy as np

from calwatch.analysis.checking.joining import Joined
from calwatch.analysis.checking.misreads import SetAside
from calwatch.analysis.checking.rows import UNKNOWN, JoinedOutcomes
from calwatch.analysis.checking.settings import AnalysisSettings


@dataclass(frozen=True)
class RowCounts:
    """`predictions` = `measured` + `unlabelled` + `not_due` + `unobservable`."""

    predictions: int
    measured: int
    unlabelled: int
    not_due: int
    unobservable: int
    assumed_negative: int
    """Measured rows that had no label."""
    repeated_predictions: int
    repeated_labels: int
    unmatched_labels: int
    paired_by_position: bool
    now: int | None
    set_aside: tuple[SetAside, ...]


def evidence(
    joined: Joined, settings: AnalysisSettings
) -> tuple[JoinedOutcomes, JoinedOutcomes, RowCounts]:
    """The rows to measure, the due rows that have no label, and the count of every kind."""
    rows, due = joined.rows, joined.due & joined.observable
    if settings.calibrator:
        rows = replace(rows, calibrated=settings.calibrator.predict_rows(rows.score, rows.columns))
    silent = due & (rows.positives == UNKNOWN)
    assumed = 0
    if settings.unlabelled == "negative":
        rows.positives[silent], assumed = 0, int(silent.sum())
        silent[:] = False
    unlabelled, measured = rows.where(silent), rows.where(due & ~silent)
    observable = np.count_nonzero(joined.observable)
    coverage = RowCounts(
        predictions=len(rows),
        measured=len(measured),
        unlabelled=len(unlabelled),
        not_due=int(observable - np.count_nonzero(due)),
        unobservable=int(len(rows) - observable),
        assumed_negative=assumed,
        repeated_predictions=joined.repeated_predictions,
        repeated_labels=joined.repeated_labels,
        unmatched_labels=joined.unmatched_labels,
        paired_by_position=joined.paired_by_position,
        now=joined.now,
        set_aside=joined.set_aside,
    )
    return measured, unlabelled, coverage
