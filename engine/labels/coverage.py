"""Due periods that lack far more labels than is usual, and so may be a biased sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calwatch.engine.drift.sampling import usual_weight
from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.outcomes import Outcomes, add_up, deciles
from calwatch.engine.periods import PERIOD_ZERO, PeriodNumber
from calwatch.engine.stored import StoredFloats

_MEMORY = 100.0
"""Periods over which the usual coverage is averaged, and twice those for its variation."""
_RUN = 3
"""So many periods in a row open the incident, and so many close it."""
_SETTLED = 30
"""Periods after which a lower coverage may become the usual one."""
_HARMLESS = 0.1
"""Of the rarer class's count: fewer extra unlabelled rows cannot bias the rate by more."""
_DOUBLED, _SIGMAS = 0.7, 3.5
"""The unlabelled rows' odds must have doubled, and be so far beyond their usual variation."""
_BEGINS, _CONTINUES = 6.0, 1.5
"""Log-likelihood ratios against that bound, for a run's first period and for the others."""
_SAME_RATE, _RATE_SIGMAS = 0.08, 2.0
"""An observed rate is unchanged within this log ratio, plus so many standard errors."""
_FIRST_JUMPS = (4.0, 2.0)
"""A variance of 2 with the weight of two periods, so that a new feed may vary widely."""
_MOST_CHANCE = 3.0
"""A sampling variance. Above it, a period has next to no unlabelled rows."""


@dataclass(frozen=True)
class LabelCounts:
    """In effective rows."""

    rows: float = 0.0
    labelled: float = 0.0
    positives: float = 0.0
    raw: float = 0.0
    """The positives that the raw scores predict among the labelled rows."""

    @classmethod
    def of(cls, due: Outcomes, labelled: Outcomes) -> Self:
        terms = (due.rows, labelled.rows, labelled.positives, labelled.rows * labelled.score)
        return cls(*(float(each.sum()) / usual_weight(due) for each in terms))

    def plus(self, other: Self, kept: float = 1.0) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(kept * mine + theirs for mine, theirs in pairs))

    @property
    def unlabelled(self) -> float:
        return self.rows - self.labelled

    @property
    def share(self) -> float:
        return self.labelled / self.rows if self.rows else 0.0


@dataclass(frozen=True)
class CoverageTest:
    """The usual share of due rows with a label, and the present run of periods below it."""

    usual: LabelCounts = LabelCounts()
    jumps: StoredFloats = field(default_factory=lambda: np.array(_FIRST_JUMPS))
    """The weighted squares of the changes in the unlabelled log-odds, and the weights."""
    last: LabelCounts | None = None
    run: LabelCounts = LabelCounts()
    since: PeriodNumber = PERIOD_ZERO
    low: int = 0
    """Periods in the run, which lacked labels."""
    fine: int = 0
    """Periods since then that did not."""

    @property
    def failing(self) -> bool:
        return self.low >= _RUN

    def lacks(self, now: LabelCounts, rarer: float) -> bool:
        """`rarer` is the expected count of the rarer class: so few rows could bias the rate."""
        if not self.usual.rows:
            return False
        usual = (self.usual.unlabelled + 0.5) / (self.usual.rows + 1.0)
        if now.unlabelled - usual * now.rows <= _HARMLESS * rarer:
            return False
        spread = np.sqrt(max(self.jumps[0], 0.0) / self.jumps[1])
        bound = expit(logit(usual) + max(_DOUBLED, _SIGMAS * spread))
        counts, means = np.array([now.unlabelled, now.labelled]), np.array([bound, 1.0 - bound])
        evidence = counts @ np.log((counts + 1e-9) / (now.rows * means + 1e-9))
        return bool(
            now.unlabelled > bound * now.rows and evidence > (_CONTINUES if self.low else _BEGINS)
        )

    def lacked(self, period: PeriodNumber, now: LabelCounts) -> Self:
        """A lasting fall in coverage that leaves the observed rate alone becomes the usual."""
        run = self.run.plus(now, 1.0 - 1.0 / _SETTLED)
        if self.low >= _SETTLED and run.labelled and self._unbiased(run):
            return replace(self, usual=run, last=None, run=LabelCounts(), low=0, fine=0)
        since = self.since if self.low else period
        return replace(self, run=run, since=since, low=self.low + 1, fine=0)

    def held(self, now: LabelCounts) -> Self:
        # A dip that passed by itself is part of how this feed varies.
        passed = [self.run] if 0 < self.low < _RUN else []
        jumps, last = self.jumps, self.last
        for count in (*passed, now):
            jumps = jumps if last is None else jumps * (1.0 - 2.0 / _MEMORY) + _jump(last, count)
            last = count
        usual = self.usual.plus(now, 1.0 - 1.0 / _MEMORY)
        after = replace(self, usual=usual, jumps=jumps, last=now)
        if self.failing and self.fine + 1 < _RUN:
            return replace(after, fine=self.fine + 1)
        return replace(after, run=LabelCounts(), low=0, fine=0)

    def _unbiased(self, run: LabelCounts) -> bool:
        now, before = ((each.positives + 0.5) / (each.raw + 0.5) for each in (run, self.usual))
        return bool(abs(np.log(now / before)) < _SAME_RATE + _RATE_SIGMAS / np.sqrt(run.raw + 0.5))


def by_decile(
    periods: Sequence[tuple[Outcomes, Outcomes]],
) -> list[tuple[float, float, LabelCounts]]:
    """Each tenth of the probability, with its bounds, given periods' due and labelled rows."""
    if not any(due.rows.any() for due, _ in periods):
        return []
    due, labelled = map(Outcomes.concatenate, zip(*periods, strict=True))
    cuts, tenth = deciles(due.probability, due.rows)
    rows, known = (add_up(tenth, each.rows, len(cuts) + 1).tolist() for each in (due, labelled))
    edges = [0.0, *cuts.tolist(), 1.0]
    return list(zip(edges, edges[1:], map(LabelCounts, rows, known), strict=False))


def _jump(before: LabelCounts, after: LabelCounts) -> Floats:
    """Half the squared change in the unlabelled log-odds, beyond chance, and its weight."""
    counts = np.array([[each.unlabelled, each.labelled] for each in (before, after)]) + 0.5
    change, chance = np.diff(np.diff(np.log(counts)), axis=0).item(), (1.0 / counts).sum()
    # With next to no unlabelled rows, the log-odds follow the volume and say nothing.
    return np.array([(change**2 - chance) / 2.0 if chance < _MOST_CHANCE else 0.0, 1.0])
