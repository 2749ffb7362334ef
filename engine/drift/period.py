"""Everything that is known while one period is being decided."""

from dataclasses import dataclass

import numpy as np

from calwatch.engine.drift.likelihood import loss_given_shocks, residuals
from calwatch.engine.drift.policy import Policy
from calwatch.engine.drift.shocks import Shocks
from calwatch.engine.drift.window import Evidence, coarse, pool
from calwatch.engine.logodds import Floats
from calwatch.engine.sums import Sums


@dataclass(frozen=True)
class Window:
    """Some periods' roll-ups, pooled with weights."""

    sums: Sums
    worth: float
    """How many periods of equal weight would average out shocks as well."""
    first: int
    last: int
    rows: int


@dataclass(frozen=True)
class Period:
    number: int
    evidence: Evidence
    seen: tuple[int, ...]
    """The periods that may be looked back on, in order, ending with this one."""
    shocks: Shocks
    policy: Policy

    @property
    def sums(self) -> Sums:
        return self.evidence(self.number)

    def since(self, first: int) -> list[int]:
        return [period for period in self.seen if period >= first]

    def window(
        self, periods: list[int], columns: tuple[str, ...], half_life: float = np.inf
    ) -> Window | None:
        """A busy period counts for less than its rows, since all of them share its shock."""
        periods = [period for period in periods if len(self.evidence(period))]
        if not periods:
            return None
        parts = [coarse(self.evidence(period), columns) for period in periods]
        rows = np.array([part.rows.sum() for part in parts])
        rate = (parts[-1].positives.sum() + 0.5) / (rows[-1] + 1.0)
        weights = 1.0 / (1.0 + self.shocks.shared * rows * rate * (1.0 - rate))
        weights *= rows.sum() / (weights @ rows)
        weights *= 0.5 ** (np.arange(len(periods))[::-1] / half_life)
        mass = weights * rows
        worth = float(mass.sum() ** 2 / (mass @ mass))
        return Window(
            pool(parts, columns, weights), worth, periods[0], periods[-1], int(rows.sum())
        )

    def advantage(self, sums: Sums, of: Floats, over: Floats, most: float = 0.8) -> float:
        """By how many nats one set of log-odds beats another, once shocks are allowed for.

        It is at most `most` of the alarm level, so that no one period settles anything.
        """
        shared, own = self.shocks.shared, self.shocks.largest_own
        gain = loss_given_shocks(sums, over, shared) - loss_given_shocks(sums, of, shared)
        _, information = residuals(sums, (of + over) / 2.0)
        total = information.sum()
        shift = information @ (of - over) / total
        contrast = information @ (of - over - shift) ** 2
        overall = shift**2 * total / (1.0 + shared * total)
        kept = (overall + contrast / (1.0 + own * total / 4.0)) / (overall + contrast + 1e-12)
        distance = np.sqrt(kept * (overall + contrast))
        cap = min(distance**2 / 2.0 + 2.5 * distance, most * self.policy.alarm_level)
        return float(np.clip(gain * kept, -cap, cap))
