"""From an alarm to its causes: where, since when, and how large."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.directions import Basis, Direction, Term, moved
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.drift.measurement import Sample
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.ranking import RankTest, mirror_gain
from calwatch.engine.drift.regression import ENTRY_PENALTY, Estimate, Regression
from calwatch.engine.drift.window import coarse
from calwatch.engine.outcomes import Segment
from calwatch.engine.periods import PeriodNumber

_BELIEVED = 4.0  # Nats, or odds of about 50 to 1, at which a segment is taken to be the cause.
_ALIKE = 0.5  # Nats, or one standard error, within which two onsets fit alike.

_Causes = Mapping[Segment, list[Estimate]]


@dataclass(frozen=True)
class Diagnosis:
    sample: Sample
    causes: _Causes = field(default_factory=dict)
    """The terms of each segment that is wrong and has no open incident; the weightiest first."""
    known: tuple[Term, ...] = ()
    """What the detector should take as given from now on."""
    families: frozenset[str] = frozenset()
    """Those of the directions that are evidently wrong."""
    inverted: Segment | None = None
    unclear: bool = False
    """Whether the scores may be inverted, or another cause fits about as well as the segment."""


def find_onset(
    now: DuePeriod,
    calibrator: Calibrator,
    known: tuple[Term, ...],
    leader: Direction,
    since: PeriodNumber,
) -> PeriodNumber:
    """The period from which an error of one size is likeliest, in `leader` or in the base rate.

    A bet can owe its lead to old luck, when what raised the alarm is a later general change.
    """
    directions, periods = [leader, Direction("base_rate")], now.since(since)
    shared, own = now.shocks.shared, now.shocks.of(directions)
    scores = []
    for period in reversed(periods):
        sums = coarse(now.evidence(period), now.columns)
        log_odds = calibrator.log_odds(sums.logit, sums.columns)
        along = np.array([direction.along(sums, log_odds) for direction in directions])
        log_odds = moved(sums, log_odds, known)
        surplus, weight = residuals(sums, log_odds + likeliest_shock(sums, log_odds, shared))
        left = along**2 @ weight - shared * (along @ weight) ** 2 / (1.0 + shared * weight.sum())
        scores.append(np.array([along @ surplus, left]) / (1.0 + own * left))
    score, information = np.cumsum(scores, axis=0).transpose(1, 0, 2)
    fit = (score**2 / (information + 1.0) / 2.0).max(axis=1)
    # Of onsets that fit alike take the latest: rows from before a change would spoil its repair.
    return periods[-1 - int(np.argmax(fit > fit.max() - _ALIKE))]


def diagnose(
    now: DuePeriod,
    calibrator: Calibrator,
    incidents: tuple[Incident, ...],
    pooled: list[Direction],
    leader: Direction,
    onset: PeriodNumber,
) -> Diagnosis:
    sample = Sample.of(now, now.since(onset), calibrator)
    regression = regression_on(now, now.since(onset), calibrator, pooled)
    covered = {incident.segment for incident in incidents}
    causes = _causes(regression, sample, covered, leader)
    inverted, suspect = _inversion(now, sample, [(), *causes], regression.basis)
    if inverted is not None:
        return Diagnosis(sample, inverted=inverted)

    new = [s for s, terms in causes.items() if s not in covered and any(map(sample.shows, terms))]
    first = new[:1] if not incidents else []
    sure = {s: causes[s] for s in new if s in first or any(_is_sure(t, now) for t in causes[s])}
    # A cause that is not yet sure is left for the detector to find.
    known = tuple(
        Term(term.direction, term.size)
        for segment, terms in causes.items()
        for term in terms
        if (segment in sure or segment not in new) and (term.gain > _BELIEVED or not segment)
    )
    families = {leader.family, *(terms[0].direction.family for terms in sure.values())}
    close = any(segment and regression.margin(segment, new) < _BELIEVED for segment in first)
    return Diagnosis(sample, sure, known, frozenset(families), unclear=suspect or close)


def regression_on(
    now: DuePeriod, periods: list[PeriodNumber], calibrator: Calibrator, directions: list[Direction]
) -> Regression:
    pooled = now.pooled(periods, now.columns)
    log_odds = calibrator.log_odds(pooled.sums.logit, pooled.sums.columns)
    basis = Basis.over(pooled.sums, log_odds, directions, now.policy.watched)
    return Regression(pooled.sums, log_odds, basis, now.shocks, pooled.effective_periods)


def _causes(
    regression: Regression, sample: Sample, covered: set[Segment], leader: Direction
) -> _Causes:
    """The terms that explain the errors, by segment, with an offset for each open incident."""
    directions = regression.basis.directions
    given = [i for i, d in enumerate(directions) if d.segment in covered and d.is_offset]
    terms = regression.explain(given).terms
    base_rate = next((term for term in terms if term.direction.kind == "base_rate"), None)
    if base_rate and () not in covered and not sample.shows(base_rate):
        # Segments that moved apart can pass for one that moved twice as far, against all rows.
        terms = regression.explain(given, barred=[directions.index(base_rate.direction)]).terms
    terms = terms or regression.explain([directions.index(leader)]).terms
    causes: dict[Segment, list[Estimate]] = {}
    for term in sorted(terms, key=lambda term: term.penalty - term.gain):
        causes.setdefault(term.direction.segment, []).append(term)
    return causes


def _inversion(
    now: DuePeriod, sample: Sample, named: list[Segment], basis: Basis
) -> tuple[Segment | None, bool]:
    """The segment whose scores look inverted, if any; and whether one might.

    One segment's inverted scores can pass for a wrong slope in all rows, so each is looked at.
    """
    sums, alarm = sample.pooled.sums, now.policy.alarm_level
    falling = (d.segment for d in basis.directions if RankTest.of([sums], d.segment).slope < 0.0)
    mirrors, suspect = {}, False
    for segment in dict.fromkeys([*named, *falling]):
        mirror = mirror_gain(sums.where(sums.inside(segment)))
        if segment in named or mirror > alarm:
            ranks = RankTest.of(map(now.evidence, now.since(sample.pooled.first)), segment)
            if ranks.inverted or (mirror > alarm and not ranks.forwards):
                mirrors[segment] = mirror
            suspect |= ranks.suspect or mirror > 0.0
    return max(mirrors, key=mirrors.__getitem__, default=None), suspect


def _is_sure(term: Estimate, now: DuePeriod) -> bool:
    """A further cause must be as evident as an alarm of its own."""
    evidence = (max(abs(term.size) - now.policy.tolerance, 0.0) / term.error) ** 2 / 2.0
    return evidence > now.policy.alarm_level + term.penalty - ENTRY_PENALTY
