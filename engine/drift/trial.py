"""Judging calibrators on periods that came after their fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.ladder import Challenger
from calwatch.engine.drift.likelihood import losses, mean, residuals
from calwatch.engine.drift.period import Period
from calwatch.engine.logodds import Floats, logit
from calwatch.engine.sums import Sums

_REGION_SLACK = 0.5
"""A loss of fewer nats than this in the decision region is noise."""


@dataclass(frozen=True)
class Proposal:
    calibrator: Calibrator
    method: str
    summary: str
    details: Mapping[str, Any]
    shift: float
    """The largest move in log-odds, over the rows seen, from the calibrator in force."""


@dataclass(frozen=True)
class Score:
    """A contender's record since it last trailed the champion."""

    gain: float = 0.0
    """In nats, with shocks allowed for."""
    region_gain: float = 0.0
    loss: float = 0.0
    loss_in_force: float = 0.0
    rows: float = 0.0
    first_period: int | None = None
    last_period: int | None = None

    @property
    def vetoed(self) -> bool:
        return self.region_gain < -_REGION_SLACK

    def beats(self, bar: float) -> bool:
        return self.gain > bar and self.loss < self.loss_in_force and not self.vetoed


@dataclass(frozen=True)
class Contest:
    """One period's rows, on which contenders meet the champion.

    The champion is the calibrator in force, or the proposal that waits to replace it.
    """

    now: Period
    sums: Sums
    champion: Calibrator
    in_force: Calibrator

    @cached_property
    def loss_in_force(self) -> float:
        return self.loss(self.in_force)

    def loss(self, calibrator: Calibrator) -> float:
        return float(losses(self.sums, self._log_odds(calibrator)).sum())

    def distance(self, one: Calibrator, other: Calibrator) -> float:
        """The root mean square of the difference in log-odds."""
        these, those = self._log_odds(one), self._log_odds(other)
        return float(np.sqrt(mean((these - those) ** 2, residuals(self.sums, these)[1])))

    def add(self, score: Score, calibrator: Calibrator) -> Score:
        if score.gain <= 0.0:
            score = Score(first_period=self.now.number)
        log_odds = self._log_odds(calibrator)
        return Score(
            score.gain + self.now.advantage(self.sums, log_odds, self._to_beat),
            score.region_gain + self._in_region(log_odds),
            score.loss + float(losses(self.sums, log_odds).sum()),
            score.loss_in_force + self.loss_in_force,
            score.rows + float(self.sums.rows.sum()),
            score.first_period,
            self.now.number,
        )

    @cached_property
    def _to_beat(self) -> Floats:
        return self._log_odds(self.champion)

    def _log_odds(self, calibrator: Calibrator) -> Floats:
        return calibrator.log_odds(self.sums.logit, self.sums.columns)

    def _in_region(self, log_odds: Floats) -> float:
        """The gain on rows that either calibrator puts in the decision region."""
        if self.now.policy.decision_region is None:
            return 0.0
        low, high = logit(self.now.policy.decision_region)
        both = np.array([log_odds, self._to_beat])
        keep = ((both >= low) & (both <= high)).any(axis=0)
        if not keep.any():
            return 0.0
        return self.now.advantage(self.sums.where(keep), log_odds[keep], self._to_beat[keep])


@dataclass(frozen=True)
class Rival:
    """A calibrator that was in force before."""

    calibrator: Calibrator
    score: Score = field(default_factory=Score)


@dataclass(frozen=True)
class Trial:
    """Each period's challenger is fitted on the rows since `onset` and judged on the next."""

    onset: int
    accused: tuple[str, ...] = ()
    """The families of the directions that have been found wrong."""
    challenger: Challenger | None = None
    score: Score = field(default_factory=Score)
    patience: int = 0
    """While an incident awaits its first repair: the periods left before failure is reported."""
    refining: bool = False
    """A repair has won since the incident opened, so only a worthwhile gain justifies another."""

    def won(self) -> "Trial":
        return replace(self, score=Score(), patience=0, refining=True)
