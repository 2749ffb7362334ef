"""Everything that is known while one period is being decided."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.drift.likelihood import loss_given_shocks
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.drift.window import Evidence, coarse
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import Outcomes, pool
from calwatch.engine.periods import PeriodNumber


@dataclass(frozen=True)
class PooledPeriods:
    """Some periods' roll-ups, added up with weights."""

    sums: Outcomes
    effective_periods: float
    """How many periods of equal weight would average out shocks as well."""
    first: PeriodNumber
    last: PeriodNumber
    rows: int
    """Those that were logged."""


@dataclass(frozen=True)
class DuePeriod:
    number: PeriodNumber
    evidence: Evidence
    """In effective rows, which tests and fits can treat as plain ones."""
    logged: Evidence
    """With their sample weights, from which the figures that are reported come."""
    seen: tuple[PeriodNumber, ...]
    """The periods that may be looked back on, in order, ending with this one."""
    shocks: Shocks
    policy: Policy

    @property
    def sums(self) -> Outcomes:
        return self.evidence(self.number)

    @property
    def population(self) -> Outcomes:
        return self.logged(self.number)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(sorted(self.sums.columns))

    def since(self, first: PeriodNumber) -> list[PeriodNumber]:
        """The periods from `first` on that have rows."""
        return [period for period in self.seen if period >= first and len(self.evidence(period))]

    def pooled(
        self, periods: list[PeriodNumber], columns: tuple[str, ...], half_life: float = np.inf
    ) -> PooledPeriods:
        """A busy period counts for less than its rows, since all of them share its shock."""
        parts = [coarse(self.evidence(period), columns) for period in periods]
        rows = np.array([part.rows.sum() for part in parts])
        rate = (parts[-1].positives.sum() + 0.5) / (rows[-1] + 1.0)
        weights = 1.0 / (1.0 + self.shocks.shared * rows * rate * (1.0 - rate))
        weights *= rows.sum() / (weights @ rows)
        weights *= 0.5 ** (np.arange(len(periods))[::-1] / half_life)
        mass = weights * rows
        effective = float(mass.sum() ** 2 / (mass @ mass))
        sums = pool(parts, columns, weights)
        logged = sum(int(self.logged(period).logged.sum()) for period in periods)
        return PooledPeriods(sums, effective, periods[0], periods[-1], logged)

    def advantage(self, sums: Outcomes, of: Floats, over: Floats) -> float:
        """By how many nats one set of log-odds beats another, once shocks are allowed for."""
        shared = self.shocks.shared
        return loss_given_shocks(sums, over, shared) - loss_given_shocks(sums, of, shared)
