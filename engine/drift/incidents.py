"""An incident from its opening to the evidence that ends it."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift import limits
from calwatch.engine.drift.directions import Term, moved
from calwatch.engine.drift.period import Period
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.ranking import Ranking
from calwatch.engine.drift.window import inside
from calwatch.engine.findings import Finding
from calwatch.engine.sums import Segment, Sums

HEALED = 4.0
"""The evidence, in nats, that ends an incident."""


@dataclass(frozen=True)
class Incident:
    kind: Literal["drift", "limit", "inverted"]
    cause: str
    segment: Segment
    opened: int
    onset: int
    fault: tuple[Term, ...] = ()
    repairable: bool = True
    healing: float = 0.0
    """The CUSUM of evidence that the fault has gone."""

    @property
    def key(self) -> str:
        return ":".join([self.kind, str(self.opened), *("=".join(pair) for pair in self.segment)])

    def watched(self, policy: Policy) -> bool:
        return not self.segment or tuple(column for column, _ in self.segment) in policy.watched

    def under(self, now: Period) -> "Incident":
        """The user may have allowed or forbidden its segment's repair since it opened."""
        if self.kind != "drift":
            return self
        if now.policy.may_price(self.segment):
            return replace(self, repairable=True)
        minority = inside(now.sums, self.segment) @ now.sums.rows < now.sums.rows.sum() / 2.0
        return replace(self, repairable=False) if minority else self

    def followed(
        self, now: Period, calibrator: Calibrator, changed: int | None, known: tuple[Term, ...]
    ) -> "Incident":
        """After one more period under `calibrator`, which came into force after `changed`."""
        if self.kind == "inverted":
            sigmas = Ranking.of([now.sums], self.segment).sigmas
            evidence = sigmas * abs(sigmas) / 2.0
        elif self.kind == "limit":
            evidence = limits.recovery(now, calibrator, changed) * HEALED
        elif changed is not None and changed >= self.opened:
            evidence = self._against_fault(now, calibrator, known, 2.0)
        else:
            # With nothing done about it, an error is likelier to be hovering than gone.
            evidence = 0.6 * self._against_fault(now, calibrator, known, 1.5)
        return replace(self, healing=max(self.healing + min(evidence, 0.75 * HEALED), 0.0))

    def _against_fault(
        self, now: Period, calibrator: Calibrator, known: tuple[Term, ...], tolerances: float
    ) -> float:
        """Tests no error against half the fault, or this many tolerances if that is more."""
        size = max(abs(term.size) for term in self.fault) + 1e-9
        least = tolerances * max(now.policy.tolerance, 0.03)
        scale = float(np.clip(size / 2.0, least, least + 0.2)) / size
        lesser = [Term(term.direction, term.size * scale) for term in self.fault]
        # What is wrong with a segment is that incident's affair, and must not keep this one open.
        others = [] if self.segment else [term for term in known if term.direction.segment]
        sums = now.sums
        log_odds = calibrator.log_odds(sums.logit, sums.columns)
        healthy, faulty = (moved(sums, log_odds, terms) for terms in (others, others + lesser))
        return now.advantage(sums, healthy, faulty)

    def resolution(self, policy: Policy) -> Finding:
        summary = {
            "drift": "The outcomes agree with the probabilities again, within the tolerance.",
            "limit": "The figures are back within their limits.",
            "inverted": "Higher scores go with more positives again.",
        }[self.kind]
        if not self.watched(policy):
            summary = "This segment is no longer watched."
        details = {"opened_period": self.opened}
        return Finding("resolved", self.cause, summary, self.segment, self.key, self.onset, details)


def without_inverted(sums: Sums, incidents: tuple[Incident, ...]) -> Sums:
    for incident in incidents:
        if incident.kind == "inverted" and len(sums):
            sums = sums.where(inside(sums, incident.segment) == 0)
    return sums
