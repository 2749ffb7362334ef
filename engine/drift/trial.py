"""Judging calibrators on periods that came after their fit."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.likelihood import losses, mean, residuals
from calwatch.engine.drift.period import DuePeriod
from calwatch.engine.drift.sampling import normalised
from calwatch.engine.drift.selection import Challenger
from calwatch.engine.drift.window import coarse
from calwatch.engine.logodds import Floats, logit
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PERIOD_ZERO, PeriodNumber

_REGION_SLACK = 0.5  # Nats. A smaller loss in the decision region is noise.
_MOST_PER_PERIOD = 0.8  # Of the alarm level, as in the detector: twice that for a long, calm one.


@dataclass(frozen=True)
class TrialRecord:
    """How a challenger has done since it last trailed the baseline."""

    gain: float = 0.0
    """In nats, with shocks allowed for."""
    region_gain: float = 0.0
    loss: float = 0.0
    loss_in_force: float = 0.0
    rows: float = 0.0
    first_period: PeriodNumber = PERIOD_ZERO
    last_period: PeriodNumber = PERIOD_ZERO

    @property
    def lost_in_region(self) -> bool:
        return self.region_gain < -_REGION_SLACK

    def beats(self, nats: float) -> bool:
        return self.gain > nats and self.loss < self.loss_in_force and not self.lost_in_region


@dataclass(frozen=True)
class Trial:
    """Each period's challenger is fitted on the rows since `onset` and judged on the next."""

    onset: PeriodNumber
    families: tuple[str, ...] = ()
    """Those of the directions that alarms have named."""
    challenger: Challenger | None = None
    record: TrialRecord = field(default_factory=TrialRecord)
    patience: int = 0
    """While an incident awaits its first repair: the periods left before failure is reported."""
    refining: bool = False
    """A repair has won since the incident opened, so only a worthwhile move justifies another."""

    def won(self) -> Self:
        return replace(self, record=TrialRecord(), patience=0, refining=True)


@dataclass(frozen=True)
class Proposal:
    """A challenger that has won, and waits to be put in force."""

    challenger: Challenger
    record: TrialRecord
    shift: float
    """The largest move in log-odds, over the latest rows, from the calibrator in force."""

    @property
    def calibrator(self) -> Calibrator:
        return self.challenger.calibrator


@dataclass(frozen=True)
class HoldOut:
    """One period's rows, on which calibrators are compared with the baseline."""

    now: DuePeriod
    sums: Outcomes
    baseline: Calibrator
    in_force: Calibrator

    def log_odds(self, calibrator: Calibrator) -> Floats:
        return calibrator.log_odds(self.sums.logit, self.sums.columns)

    def loss(self, calibrator: Calibrator) -> float:
        return float(losses(self.sums, self.log_odds(calibrator)).sum())

    def distance(self, one: Calibrator, other: Calibrator) -> float:
        """The root mean square of the difference in log-odds."""
        these, those = self.log_odds(one), self.log_odds(other)
        return float(np.sqrt(mean((these - those) ** 2, residuals(self.sums, these)[1])))

    def gain(self, calibrator: Calibrator) -> float:
        return self.now.advantage(self.sums, self.log_odds(calibrator), self._to_beat)

    def capped(self, gain: float) -> float:
        most = _MOST_PER_PERIOD * self.now.policy.alarm_level
        if self.now.policy.long_periods and not self.now.shocks.shared:
            most *= 2
        return min(max(gain, -most), most)

    def add(self, record: TrialRecord, calibrator: Calibrator) -> TrialRecord:
        if record.gain <= 0.0:
            record = TrialRecord(first_period=self.now.number)
        return TrialRecord(
            record.gain + self.capped(self.gain(calibrator)),
            record.region_gain + self.capped(self._gain_in_region(self.log_odds(calibrator))),
            record.loss + self._population_loss(calibrator),
            record.loss_in_force + self._population_loss(self.in_force),
            record.rows + float(self.now.population.logged.sum()),
            record.first_period,
            self.now.number,
        )

    @cached_property
    def _to_beat(self) -> Floats:
        return self.log_odds(self.baseline)

    def _population_loss(self, calibrator: Calibrator) -> float:
        sums = normalised(coarse(self.now.population, tuple(self.sums.columns)))
        return float(losses(sums, calibrator.log_odds(sums.logit, sums.columns)).sum())

    def _gain_in_region(self, log_odds: Floats) -> float:
        """On the rows that either calibrator puts in the decision region."""
        if self.now.policy.decision_region is None:
            return 0.0
        low, high = logit(self.now.policy.decision_region)
        both = np.array([log_odds, self._to_beat])
        keep = ((both >= low) & (both <= high)).any(axis=0)
        return self.now.advantage(self.sums.where(keep), log_odds[keep], self._to_beat[keep])
