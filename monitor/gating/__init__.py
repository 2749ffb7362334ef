"""`gate`: may this retrained model be released?"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Unpack

from calwatch.calibrators import Versioned
from calwatch.checking import Check, Rows
from calwatch.checking.coverage import evidence
from calwatch.checking.joining import join, source_name
from calwatch.checking.measuring import measure
from calwatch.checking.parts import count, part_name
from calwatch.checking.pricing import folds
from calwatch.checking.settings import CalibratorSource, Segments, Unlabelled, settle
from calwatch.checking.verdict import PRECISION
from calwatch.engine.measures import measure_rows, ranking
from calwatch.errors import InputError
from calwatch.files import Source
from calwatch.files.reading import ReadingOptions
from calwatch.gating import rules
from calwatch.gating.result import Gate, Status

__all__ = ["Gate", "gate"]

_TOP_SHARES = (0.01, 0.05, 0.1)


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
    maturity: str | None = None,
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
    precision = max(PRECISION, tolerance) if precision is None else precision
    _validate(precision, [min_auc, incumbent], top, fit and calibrator is not None)
    ignore = ["amount"] * (not money)
    ignore += ["timestamp"] * (maturity is None and maturity_from is None and now is None)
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
    joined = join(
        predictions, labels, settings, timed=bool(maturity and not maturity_from), ignore=ignore
    )
    rows, unknown, coverage = evidence(joined, settings)
    name = Path(source_name(predictions, "predictions")).name
    # Before any fit: its folds have different maps, which would blur the ranking.
    ranks = _ranks(rows, top, name)
    rows, fitted = _fit(rows) if fit and len(rows) else (rows, None)
    check = measure(name, rows, unknown, coverage, settings, None)
    floors = min_auc, None if isinstance(incumbent, str) else incumbent
    return _decide(check, precision, every_segment, floors, ranks, fitted)


_Ranks = tuple[float | None, tuple[ranking.Top, ...], ranking.Comparison | None]


def _validate(
    precision: float, aucs: list[float | str | None], top: Sequence[int], both: bool
) -> None:
    if not 0 < precision < math.inf:
        raise InputError(f"the precision is in log-odds and above 0, not {precision}")
    for auc in aucs:
        if not (auc is None or isinstance(auc, str) or 0 <= auc <= 1):
            raise InputError(f"an AUC lies between 0 and 1, not {auc}")
    if min(top, default=1) < 1:
        raise InputError("precision at k needs a k of 1 or more")
    if both:
        raise InputError("either judge a calibrator or fit one, not both")


def _ranks(rows: Rows, ks: Sequence[int], name: str) -> _Ranks:
    auc = measure_rows(rows.probability, rows.label)[0].figures.auc
    comparison = rules.against_incumbent(rows, name)
    if auc is None:
        return None, (), None
    ks = ks or [math.ceil(share * len(rows)) for share in _TOP_SHARES]
    return auc, tuple(ranking.top(rows.probability, rows.label, ks)), comparison


def _fit(rows: Rows) -> tuple[Rows, Versioned]:
    from calwatch.engine.measures.fitting import first_calibrator

    version = rows.columns.get("version")
    if version and len(version.values) > 1:
        raise InputError("a calibrator belongs to one model version, and these rows have several")
    found = first_calibrator(rows.score, rows.label, folds(rows))
    fitted = Versioned(found.calibrator, model_version=version.values[0] if version else None)
    return replace(rows, calibrated=found.out_of_fold), fitted


def _decide(
    check: Check,
    precision: float,
    every_segment: bool,
    floors: tuple[float | None, float | None],
    ranks: _Ranks,
    fitted: Versioned | None,
) -> Gate:
    (auc, _, comparison), settings = ranks, check.settings
    region = settings.decision_region
    shifts = rules.judge_parts(check, precision)
    failures = [*rules.miscalibration(shifts, region)]
    failures += rules.poor_ranking(auc, *floors, comparison) if auc is not None else ()
    thin = [s for s in shifts if s.outcome == "too_few" and s.segment and not s.band]
    needed = [s for s in shifts[:1] if s.outcome == "too_few"] + thin * every_segment
    doubts = [rules.too_few(shift, region, precision) for shift in needed]

    notes = list(check.verdict.notes)
    if thin and not every_segment:
        names = "; ".join(part_name(shift, region) for shift in thin[:5]) + "; ..." * (
            len(thin) > 5
        )
        notes.append(f"Too small to vouch for: {count(len(thin), 'segment')} ({names}).")
    if region and not failures and check.verdict.status == "miscalibrated":
        notes.append("There are errors outside the decision region; `calwatch check` shows them.")
    if fitted:
        notes.append(
            f"Fitted: {fitted.calibrator.describe()}. Each row was judged under a fit that left it out."
        )

    status: Status = "failed" if failures else "undecided" if doubts else "passed"
    where = "the decision region" if region else "any range of probability"
    headline = {
        "failed": "Failed.",
        "undecided": "Not passed: too few rows to tell.",
        "passed": f"Passed: no error beyond {settings.tolerance:g} log-odds shows in {where}"
        + " or in any segment" * bool(settings.crossings)
        + ".",
    }[status]
    reasons = tuple(failures or doubts)
    return Gate(status, headline, reasons, tuple(notes), tuple(shifts), *ranks, fitted, check)
