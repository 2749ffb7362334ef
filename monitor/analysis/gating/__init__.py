"""`gate`: may this retrained model be released?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Unpack

from calwatch.analysis.checking import Rows
from calwatch.analysis.checking.coverage import evidence
from calwatch.analysis.checking.joining import join, source_name
from calwatch.analysis.checking.measuring import measure
from calwatch.analysis.checking.pricing import folds
from calwatch.analysis.checking.settings import (
    CalibratorSource,
    Segments,
    Unlabelled,
    refuse_unknown,
    settle,
)
from calwatch.analysis.checking.verdict import PRECISION
from calwatch.analysis.gating.result import Gate
from calwatch.analysis.gating.rules import Demands, decide, rank
from calwatch.calibrators import Versioned
from calwatch.errors import InputError
from calwatch.tables import Source
from calwatch.tables.reading import ReadingOptions

__all__ = ["Gate", "gate"]


def gate(
    predictions: Source,
    labels: Source | None = None,
    *,
    segments: Segments = (),
    decision_region: Sequence[float] | None = None,
    tolerance: float = 0.1,
    precision: float | None = None,
    every_segment: bool = False,
    min_auc: float | None = None,
    incumbent: float | str | None = None,
    top: Sequence[int] = (),
    calibrator: CalibratorSource | None = None,
    fit: bool = False,
    maturity: str | timedelta | None = None,
    maturity_from: str | None = None,
    unlabelled: Unlabelled = "unknown",
    now: str | date | None = None,
    money: Mapping[str, float] | None = None,
    masterscale: Mapping[str, float] | None = None,
    **options: Unpack[ReadingOptions],
) -> Gate:
    """Judge a model on held-out rows. The result is true only if it passed.

    Args:
        decision_region: where calibration must hold. Without it, every range of probability.
        precision: to pass, the rows must measure an error to within this many log-odds.
        every_segment: ask that precision of each segment too.
        min_auc: a floor for the AUC.
        incumbent: the AUC of the model in service, or the column that holds its scores.
        top: each k for precision at k; by default 1%, 5% and 10% of the rows.
        fit: fit a first calibrator, and judge each row under a fit that left it out.

    The other arguments are those of `check`.
    """
    refuse_unknown(options, gate)
    if fit and calibrator is not None:
        raise InputError("either judge a calibrator or fit one, not both")
    demands = Demands(
        max(PRECISION, tolerance) if precision is None else precision,
        every_segment,
        min_auc,
        None if isinstance(incumbent, str) else incumbent,
    )
    ignore = ["timestamp"] * (maturity is None and maturity_from is None and now is None)
    if isinstance(incumbent, str):  # read as a second probability on each row
        options["columns"] = {**options.get("columns", {}), "served": incumbent}
    else:
        ignore.append("served")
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
    timed = maturity is not None and not maturity_from
    joined = join(predictions, labels, settings, timed=timed, ignore=ignore)
    rows, unknown, coverage = evidence(joined, settings)
    name = Path(source_name(predictions, "predictions")).name
    # Before any fit: its folds have different maps, which would blur the ranking.
    ranking = rank(rows, top, name)
    rows, fitted = _fit(rows) if fit and len(rows) else (rows, None)
    check = measure(name, rows, unknown, coverage, settings, None)
    return decide(check, demands, ranking, fitted)


def _fit(rows: Rows) -> tuple[Rows, Versioned]:
    from calwatch.engine.first_calibrator import first_calibrator

    version = rows.columns.get("version")
    if version and len(version.values) > 1:
        raise InputError("a calibrator belongs to one model version, and these rows have several")
    found = first_calibrator(rows.score, rows.label, folds(rows))
    fitted = Versioned(found.calibrator, model_version=version.values[0] if version else None)
    return replace(rows, calibrated=found.out_of_fold), fitted
