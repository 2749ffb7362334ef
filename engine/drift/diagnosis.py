"""From an alarm to its causes: where, since when, and how large."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.directions import Basis, Direction, Term, moved
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.likelihood import likeliest_shock, residuals
from calwatch.engine.drift.measurement import Sample
from calwatch.engine.drift.period import Period, Window
from calwatch.engine.drift.ranking import Ranking, mirror_gain
from calwatch.engine.drift.regression import Estimate, Regression
from calwatch.engine.drift.window import coarse, inside
from calwatch.engine.sums import Segment, Sums

_WAIT_IF_UNCLEAR, _WAIT_IF_INVERTED = 4, 6  # Periods.
_CLEAR_OVERALL, _CLEAR_SEGMENT = 2.0, 4.0  # Nats by which one account must beat the next.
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
    sample: Sample
    causes: list[Cause]
    """Those that no open incident covers."""
    known: tuple[Term, ...]
    """What the detector should take as given from now on."""
    accused: frozenset[str]
    """The families of the directions that are evidently wrong."""
    inverted: Segment | None
    worth_waiting: int
    """For how many periods in all the alarm may be held, as more rows could change the verdict."""


def find_onset(
    now: Period, calibrator: Calibrator, known: tuple[Term, ...], leader: Direction, since: int
) -> int:
    """The period from which an error of one size is likeliest, in `leader` or in the base rate.

    A bet can owe its lead to old luck, when what raised the alarm is a later general change.
    """
    directions = [leader, Direction("base_rate")]
    periods = [period for period in now.since(since) if len(now.evidence(period))]
    shared, own = now.shocks.shared, now.shocks.of(directions)
    scores = []
    for period in reversed(periods):
        sums = coarse(now.evidence(period), watched_columns(now))
        log_odds = calibrator.log_odds(sums.logit, sums.columns)
        along = np.array([direction.along(sums, log_odds) for direction in directions])
        log_odds = moved(sums, log_odds, known)
        surplus, weight = residuals(sums, log_odds + likeliest_shock(sums, log_odds, shared))
        left = along**2 @ weight - shared * (along @ weight) ** 2 / (1.0 + shared * weight.sum())
        scores.append(np.array([along @ surplus, left]) / (1.0 + own * left))
    score, information = np.cumsum(scores, axis=0).transpose(1, 0, 2)
    fit = (score**2 / (information + 1.0) / 2.0).max(axis=1)
    # Of onsets that fit alike take the latest: rows from before a change would spoil its repair.
    return periods[-1 - int(np.argmax(fit > fit.max() - 0.5))]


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
    sample = Sample.of(now, now.since(onset), calibrator)
    regression = regression_on(now, now.since(onset), calibrator, pooled)
    basis = regression.basis
    covered = {incident.segment for incident in incidents}
    given = [
        i
        for i, direction in enumerate(basis.directions)
        if direction.segment in covered and direction.kind in ("base_rate", "segment")
    ]
    terms = regression.explain(given).terms
    base_rate = next((term for term in terms if term.direction.kind == "base_rate"), None)
    if base_rate and () not in covered and not sample.shows(base_rate):
        # Segments that moved apart can pass for one that moved twice as far, against all rows.
        terms = regression.explain(given, barred=[0]).terms
    terms = terms or regression.explain([basis.directions.index(leader)]).terms

    causes = _by_segment(terms)
    new = [c for c in causes if c.segment not in covered and any(map(sample.shows, c.terms))]
    sure = [c for c in new if _is_sure(c, now) or (c is new[0] and not incidents)]
    # A cause that is not yet sure is left for the detector to find.
    settled = [term for c in causes if c in sure or c not in new for term in c.terms]
    known = [Term(t.direction, t.size) for t in settled if t.gain > 3.0 or not t.direction.segment]
    accused = {leader.family, *(cause.terms[0].direction.family for cause in sure)}
    accused |= {term.direction.family for term in terms if term.gain > term.fee + 4.0}

    inverted, suspect = _inversion(now, sample.window, [c.segment for c in causes], basis)
    worth_waiting = 0
    if inverted is None and suspect:
        worth_waiting = _WAIT_IF_INVERTED
    elif inverted is None and sure and not incidents and basis.groups:
        clear = _CLEAR_SEGMENT if sure[0].segment else _CLEAR_OVERALL
        worth_waiting = _WAIT_IF_UNCLEAR * (regression.margin(sure[0].segment) < clear)
    return Diagnosis(sample, sure, tuple(known), frozenset(accused), inverted, worth_waiting)


def regression_on(
    now: Period, periods: list[int], calibrator: Calibrator, pooled: list[Direction]
) -> Regression:
    window = now.window(periods, watched_columns(now))
    assert window is not None, "the latest period has rows"
    log_odds = calibrator.log_odds(window.sums.logit, window.sums.columns)
    basis = Basis.over(window.sums, log_odds, pooled, now.policy.watched)
    return Regression(window.sums, log_odds, basis, now.shocks, window.worth)


def _by_segment(terms: list[Estimate]) -> list[Cause]:
    grouped: dict[Segment, list[Estimate]] = {}
    for term in sorted(terms, key=lambda term: term.fee - term.gain):
        grouped.setdefault(term.direction.segment, []).append(term)
    causes = [Cause(segment, tuple(each)) for segment, each in grouped.items()]
    return sorted(causes, key=lambda cause: -cause.profit)


def _inversion(
    now: Period, window: Window, named: list[Segment], basis: Basis
) -> tuple[Segment | None, bool]:
    """The segment whose scores look inverted, if any; and whether one might.

    One segment's inverted scores can pass for a wrong slope in all rows, so each is looked at.
    """
    sums, named = window.sums, [(), *named]
    falling = (d.segment for d in basis.directions if Ranking.of([sums], d.segment).slope < 0.0)
    mirrors, suspect = {}, False
    for segment in dict.fromkeys([*named, *falling]):
        mirror = mirror_gain(sums.where(inside(sums, segment) > 0))
        if segment not in named and mirror < now.policy.alarm_level:
            continue
        ranking = Ranking.of(map(now.evidence, now.since(window.first)), segment)
        if ranking.inverted or (ranking.suspect and mirror > now.policy.alarm_level):
            mirrors[segment] = mirror
        suspect |= ranking.suspect or (ranking.sigmas < 0.0 and mirror > 2.0)
    return max(mirrors, key=mirrors.__getitem__, default=None), suspect


def _is_sure(cause: Cause, now: Period) -> bool:
    """A further cause must be as evident as an alarm of its own."""
    return any(
        (max(abs(term.size) - now.policy.tolerance, 0.0) / term.error) ** 2 / 2.0
        > now.policy.alarm_level + term.fee - 1.5
        for term in cause.terms
    )


def repairable(segment: Segment, sums: Sums, now: Period) -> bool:
    """Moving everyone for the sake of a minority would only spread the error."""
    if now.policy.may_price(segment):
        return True
    return bool(inside(sums, segment) @ sums.rows > _MOST_ROWS * sums.rows.sum())
