"""Spells in which many predictions had one and the same score. Those rows are no evidence.

A repair fitted on them would be applied to the sound scores that follow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.engine.labels.spans import Span
from calwatch.engine.labels.spikes import ScoreCounts
from calwatch.engine.labels.view import RollupView, ScoreSums
from calwatch.engine.logodds import Ints
from calwatch.engine.outcomes import BINS_PER_LOGIT, Outcomes, Segment
from calwatch.engine.periods import PeriodNumber

_USUAL = 0.25
"""Where one bin holds less than this share of the rows, the scores are spread out."""
_LOOK_BACK = 7
"""Periods in which the scores must have been spread out: a week, where a period is a day."""
_REMEMBERED = 20
"""Spells, which bounds the stored state."""


@dataclass(frozen=True)
class StuckSpell:
    segment: Segment
    score_bin: int
    share: float
    """Of the segment's rows, when it began."""
    first: PeriodNumber
    due: Span
    """It reaches a period further each way, as a spell begins and ends in the middle of one."""
    over: bool = False


@dataclass(frozen=True)
class StuckScores:
    spells: tuple[StuckSpell, ...] = ()

    @property
    def ongoing(self) -> list[StuckSpell]:
        return [spell for spell in self.spells if not spell.over]

    def after(self, view: RollupView, period: PeriodNumber, scores: ScoreSums) -> Self:
        spells = [_followed(spell, view, period, scores) for spell in self.spells]
        for segment, score_bin, share in _spikes(scores):
            known = any(spell.score_bin == score_bin and not spell.over for spell in spells)
            if not known and _was_spread(view, period, segment):
                due = period - 1 + view.waits[0], period + 1 + view.waits[1]
                spells.append(StuckSpell(segment, score_bin, share, period, due))
        return type(self)(tuple(spells[-_REMEMBERED:]))

    def without(self, sums: Outcomes, due: PeriodNumber) -> Outcomes:
        """The bin goes for every segment, which costs the others few rows and biases nothing."""
        bins = [spell.score_bin for spell in self.spells if spell.due[0] <= due <= spell.due[1]]
        return sums.where(~np.isin(np.floor(sums.logit * BINS_PER_LOGIT), bins)) if bins else sums


def _followed(
    spell: StuckSpell, view: RollupView, period: PeriodNumber, scores: ScoreSums
) -> StuckSpell:
    if spell.over:
        return spell
    share = _share(scores, spell.segment, spell.score_bin)
    over = share is not None and share < _USUAL
    return replace(spell, due=(spell.due[0], period + 1 + view.waits[1]), over=over)


def _spikes(scores: ScoreSums) -> Iterator[tuple[Segment, int, float]]:
    """All rows come first, so that a spike in them is not told for each segment."""
    rows = scores.observable
    groupings: list[tuple[Ints, list[Segment]]] = [(np.zeros_like(rows), [()])]
    for name, column in scores.columns.items():
        groupings.append((column.codes, [((name, value),) for value in column.values]))
    for group, segments in groupings:
        profile = ScoreCounts.of(group, len(segments), scores.bins, rows)
        for number, score_bin in profile.spikes():
            yield segments[number], score_bin, profile.share(number) or 0.0


def _was_spread(view: RollupView, period: PeriodNumber, segment: Segment) -> bool:
    """A scorecard's few scores, or a segment's fixed one, are the model's own."""
    earlier = view.rollups.periods("scores", last=period - 1)[-_LOOK_BACK:]
    past = map(view.rollups.scores, earlier)
    shares = [share for scores in past if (share := _share(scores, segment)) is not None]
    # The latest may hold the spell's beginning.
    return max(shares[:-1], default=1.0) < _USUAL


def _share(scores: ScoreSums, segment: Segment, of: int | None = None) -> float | None:
    if not len(scores):
        return None
    rows = scores.observable * scores.inside(segment)
    return ScoreCounts.of(np.zeros_like(rows), 1, scores.bins, rows).share(0, of)
