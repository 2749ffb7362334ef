"""`check`: how well the rows of a file or frame are calibrated, with no config or store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Unpack

from calwatch.analysis.checking.coverage import Coverage, evidence
from calwatch.analysis.checking.joining import join, source_name
from calwatch.analysis.checking.measuring import measure
from calwatch.analysis.checking.result import Check, Result
from calwatch.analysis.checking.rows import Rows
from calwatch.analysis.checking.settings import (
    CalibratorSource,
    Segments,
    Unlabelled,
    parsed,
    refuse_unknown,
    settle,
)
from calwatch.analysis.checking.verdict import Verdict
from calwatch.core.times import Period
from calwatch.tables import Source
from calwatch.tables.reading import ReadingOptions

__all__ = ["Check", "Coverage", "Result", "Rows", "Verdict", "check"]


def check(
    predictions: Source,
    labels: Source | None = None,
    *,
    segments: Segments = (),
    period: str | timedelta | None = None,
    decision_region: Sequence[float] | None = None,
    tolerance: float = 0.1,
    maturity: str | timedelta | None = None,
    maturity_from: str | None = None,
    unlabelled: Unlabelled = "unknown",
    now: str | date | None = None,
    calibrator: CalibratorSource | None = None,
    money: Mapping[str, float] | None = None,
    masterscale: Mapping[str, float] | None = None,
    **options: Unpack[ReadingOptions],
) -> Check:
    """Measure calibration overall, by segment and by period, exactly.

    Args:
        predictions: a path or frame with `score`, and either `label` or `id`.
        labels: a path or frame with `id` and `label`.
        segments: columns, each on its own; a nested list is a crossing.
        period: such as "1d", "7d" or "1mo", by the predictions' timestamps.
        decision_region: the lowest and highest probability at which decisions are close.
        tolerance: the error, in log-odds, that the verdict lets pass.
        maturity: how long a label may take, such as "90d". Younger rows are left out.
        maturity_from: a date column to count the maturity from, in place of the timestamp.
        unlabelled: "negative" where no label means no event.
        now: ignore what is stamped later. By default, the latest time in the data.
        calibrator: a calibrator, or its file, to apply to the scores first.
        money: the decision rule: `{"threshold": 0.05}`, or `{"cost": 5}` to act when probability
            times amount exceeds it. The amount is the column's, unless an "amount" is given.
        masterscale: each rating grade's highest probability, to back-test the grades.
        options: how to read the tables, such as `columns={"score": "p_fraud"}`.
    """
    refuse_unknown(options, check)
    settings = settle(
        segments=segments,
        decision_region=decision_region,
        tolerance=tolerance,
        maturity=maturity,
        maturity_from=maturity_from,
        unlabelled=unlabelled,
        now=now,
        calibrator=calibrator,
        money=money,
        masterscale=masterscale,
        options=options,
    )
    grid = parsed(Period.parse, period)
    timed = bool(grid or (maturity is not None and not maturity_from))
    found = evidence(join(predictions, labels, settings, timed=timed, ignore=["served"]), settings)
    return measure(Path(source_name(predictions, "predictions")).name, *found, settings, grid)
