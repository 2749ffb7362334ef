"""An incident from its opening to the evidence that ends it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift import limits
from calwatch.engine.drift.directions import Term, moved
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.ranking import RankTest, mirror_gain
from calwatch.engine.outcomes import Outcomes, Segment
from calwatch.engine.periods import PeriodNumber

RECOVERED = 4.0  # Nats that end an incident: odds of about 50 to 1.
_MOST_PER_PERIOD = 3.0  # Nats, so that it takes two periods.
_IF_UNREPAIRED = 0.6  # Of the evidence. An error left to itself is likelier hovering than gone.
_TOLERANCES, _TOLERANCES_IF_UNREPAIRED = 2.0, 1.5  # The least fault that must be ruled out.
_LEAST_FAULT = 0.06  # Log-odds. A smaller error could not be told from none in any useful time.
_FAULT_RANGE = 0.2  # Log-odds. Above the least by more, a half-repaired fault would pass as gone.
_MOST_ROWS = 0.6  # Of all rows. A segment with more may be repaired through the pooled curve.


@dataclass(frozen=True)
class Incident:
    kind: Literal["drift", "limit", "inverted"]
    cause: str
    segment: Segment
    opened: PeriodNumber
    onset: PeriodNumber
    fault: tuple[Term, ...] = ()
    repairable: bool = True
    recovery: float = 0.0
    """The CUSUM of evidence that the fault has gone."""

    @property
    def key(self) -> str:
        return ":".join([self.kind, str(self.opened), *("=".join(pair) for pair in self.segment)])

    def watched(self, policy: Policy) -> bool:
        return not self.segment or tuple(column for column, _ in self.segment) in policy.watched

    def acted_on(self, changed: PeriodNumber | None) -> bool:
        """Whether a calibrator that came into force after period `changed` is newer than this."""
        return changed is not None and changed >= self.opened

    def under(self, now: DuePeriod) -> Self:
        """The user may have allowed or forbidden its segment's repair since it opened."""
        # Once repairable, a majority stays so; or the chance of one period could stop a repair.
        may = repairable(self.segment, now.population, now.policy, 0.5 if self.repairable else 1.0)
        return replace(self, repairable=may) if self.kind == "drift" else self

    def followed(
        self,
        now: DuePeriod,
        calibrator: Calibrator,
        changed: PeriodNumber | None,
        known: tuple[Term, ...],
    ) -> Self:
        """After one more period under `calibrator`, which came into force after `changed`."""
        if self.kind == "inverted":
            sigmas = RankTest.of([now.sums], self.segment).sigmas
            mirror = mirror_gain(now.sums.where(now.sums.inside(self.segment)))
            evidence = min(sigmas * abs(sigmas) / 2.0, -mirror)
        elif self.kind == "limit":
            evidence = limits.recovery(now, calibrator, changed) * RECOVERED
        elif self.acted_on(changed):
            evidence = self._against_fault(now, calibrator, known, _TOLERANCES)
        else:
            gone = self._against_fault(now, calibrator, known, _TOLERANCES_IF_UNREPAIRED)
            evidence = _IF_UNREPAIRED * gone
        return replace(self, recovery=max(self.recovery + min(evidence, _MOST_PER_PERIOD), 0.0))

    def _against_fault(
        self, now: DuePeriod, calibrator: Calibrator, known: tuple[Term, ...], tolerances: float
    ) -> float:
        """Tests no error against half the fault, or this many tolerances if that is more."""
        size = max(abs(term.size) for term in self.fault) + 1e-9
        least = max(tolerances * now.policy.tolerance, _LEAST_FAULT)
        scale = float(np.clip(size / 2.0, least, least + _FAULT_RANGE)) / size
        lesser = [Term(term.direction, term.size * scale) for term in self.fault]
        # What is wrong with a segment is that incident's affair, and must not keep this one open.
        others = [] if self.segment else [term for term in known if term.direction.segment]
        sums = now.sums
        log_odds = calibrator.log_odds(sums.logit, sums.columns)
        healthy, faulty = (moved(sums, log_odds, terms) for terms in (others, others + lesser))
        return now.advantage(sums, healthy, faulty)


def repairable(segment: Segment, sums: Outcomes, policy: Policy, share: float = _MOST_ROWS) -> bool:
    """Moving everyone for the sake of a minority would only spread the error."""
    if all(column in policy.repair_segments for column, _ in segment):
        return True
    return bool(sums.inside(segment) @ sums.rows > share * sums.rows.sum())


def without_inverted(sums: Outcomes, incidents: tuple[Incident, ...]) -> Outcomes:
    for incident in incidents:
        if incident.kind == "inverted" and len(sums):
            sums = sums.where(~sums.inside(incident.segment))
    return sums
