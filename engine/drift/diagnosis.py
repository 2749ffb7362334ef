"""From an alarm to its causes: where, since when, and how large."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.directions import Basis, Direction, Term, moved
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.ranking import Ranking
from calwatch.engine.drift.regression import Estimate, Regression
from calwatch.engine.drift.window import coarse, inside
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Segment, Sums

_MOST_ROWS = 0.6
"""A segment with more than this share of the rows may be repaired through the pooled curve."""


@dataclass(frozen=True)
class Cause:
    segment: Segment
    terms: tuple[Estimate, ...]
    """The weightiest first."""

    @property
    def profit(self) -> float:
        return sum(term.gain - term.fee for term in self.terms)


@dataclass(frozen=True)
class Diagnosis:
    window: Window
    log_odds: Floats
    causes: list[Cause]
    """Those that no open incident covers."""
    known: tuple[Term, ...]
    """What the detector should take as given from now on."""
    inverted: Segment | None
    doubtful: bool
    """Another period would be likely to change the verdict."""


def find_onset(
    now: Period, calibrator: Calibrator, known: tuple[Term, ...], direction: Direction, since: int
) -> int:
    """The period from which an error of one size in this direction is likeliest."""
    periods = [period for period in now.since(since) if len(now.evidence(period))]
    shared, own = now.shocks.shared, float(now.shocks.of([direction])[0])
    scores = []
    for period in reversed(periods):
        sums = coarse(now.evidence(period), watched_columns(now))
        log_odds = calibrator.log_odds(sums.logit, sums.columns)
        along = direction.along(sums, log_odds)
        log_odds = moved(sums, log_odds, known)
        surplus, weight = residuals(sums, log_odds + likeliest_shock(sums, log_odds, shared))
        left = weight @ along**2 - shared * (weight @ along) ** 2 / (1.0 + shared * weight.sum())
        scores.append(np.array([surplus @ along, left]) / (1.0 + own * left))
    score, information = np.cumsum(scores, axis=0).T
    return periods[-1 - int(np.argmax(score**2 / (information + 1.0)))]


def watched_columns(now: Period) -> tuple[str, ...]:
    return tuple(sorted(now.sums.columns))


def diagnose(
    now: Period,
    calibrator: Calibrator,
    incidents: tuple[Incident, ...],
    pooled: list[Direction],
    leader: Direction,
    onset: int,
) -> Diagnosis:
    window = now.window(now.since(onset), watched_columns(now))
    assert window is not None
    sums = window.sums
    log_odds = calibrator.log_odds(sums.logit, sums.columns)
    basis = Basis.over(sums, log_odds, pooled, now.policy.watched)
    regression = Regression(sums, log_odds, basis, now.shocks, window.worth)
    covered = {incident.segment for incident in incidents}
    given = [i for i, d in enumerate(basis.directions) if d.segment and d.segment in covered]
    explanation = regression.explain(given)
    if not explanation.terms:
        explanation = regression.explain([basis.directions.index(leader)])

    grouped: dict[Segment, list[Estimate]] = {}
    for term in sorted(explanation.terms, key=lambda term: term.fee - term.gain):
        grouped.setdefault(term.direction.segment, []).append(term)
    causes = [Cause(segment, tuple(terms)) for segment, terms in grouped.items()]
    new = [c for c in causes if c.segment not in covered and _is_wrong(c, sums, log_odds, now)]
    new.sort(key=lambda cause: -cause.profit)
    sure = [
        cause
        for rank, cause in enumerate(new)
        if (rank == 0 and not incidents) or _is_sure(cause, now)
    ]
    known = [
        Term(term.direction, term.size)
        for cause in causes
        if cause in sure or cause not in new
        for term in cause.terms
    ]

    rankings = {s: Ranking.of(sums.where(inside(sums, s) > 0)) for s in [(), *grouped]}
    inverted = next((s for s, ranking in rankings.items() if ranking.inverted), None)
    doubtful = any(ranking.suspect for ranking in rankings.values())
    if sure and not incidents and len(basis.groups):
        doubtful |= regression.margin(sure[0].segment) < 2.0
    return Diagnosis(window, log_odds, sure, tuple(known), inverted, doubtful and inverted is None)


def _is_wrong(cause: Cause, sums: Sums, log_odds: Floats, now: Period) -> bool:
    """A segment that stands out only by having been spared a general error is not a cause."""
    if not cause.segment:
        return True
    member = inside(sums, cause.segment) > 0
    error = likeliest_shock(sums.where(member), log_odds[member], 4.0)
    size = cause.terms[0].size
    return bool(error * np.sign(size) > max(now.policy.tolerance, abs(size) / 2.0))


def _is_sure(cause: Cause, now: Period) -> bool:
    """A further cause must be as evident as an alarm of its own."""
    return any(
        (max(abs(term.size) - now.policy.tolerance, 0.0) / term.error) ** 2 / 2.0
        > now.policy.alarm_level + term.fee - 1.5
        for term in cause.terms
    )


def repairable(segment: Segment, sums: Sums, now: Period) -> bool:
    """Moving everyone for the sake of a minority would only spread the error."""
    if {column for column, _ in segment} <= set(now.policy.repair_segments):
        return True
    return bool(inside(sums, segment) @ sums.rows > _MOST_ROWS * sums.rows.sum())
