"""Spells in which many predictions had one and the same score. Those rows are no evidence.

A repair fitted on them would be applied to the sound scores that follow.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.decisions.labels.view import Span, View
from calwatch.engine.labels.spikes import Profile
from calwatch.engine.logodds import Ints
from calwatch.engine.outcomes import BINS_PER_LOGIT, Outcomes, Segment
from calwatch.engine.tally import Tally

_USUAL = 0.25
"""Where one bin holds less than this share of the rows, the scores are spread out."""
_LOOK_BACK = 7
_REMEMBERED = 20


@dataclass(frozen=True)
class Spell:
    segment: Segment
    score_bin: int
    share: float
    """Of the segment's rows, when it began."""
    first: int
    due: Span
    """It reaches a period further each way, as a spell begins and ends in the middle of one."""
    over: bool = False


@dataclass(frozen=True)
class Stuck:
    spells: tuple[Spell, ...] = ()

    @property
    def ongoing(self) -> list[Spell]:
        return [spell for spell in self.spells if not spell.over]

    def after(self, view: View, period: int, tally: Tally) -> Self:
        spells = [_followed(spell, view, period, tally) for spell in self.spells]
        for segment, score_bin, share in _spikes(view, tally):
            known = any(spell.score_bin == score_bin and not spell.over for spell in spells)
            if not known and _was_spread(view, period, segment):
                due = period - 1 + view.waits[0], period + 1 + view.waits[1]
                spells.append(Spell(segment, score_bin, share, period, due))
        return type(self)(tuple(spells[-_REMEMBERED:]))

    def without(self, sums: Outcomes, due: int) -> Outcomes:
        """The bin goes for every segment, which costs the others few rows and biases nothing."""
        bins = [spell.score_bin for spell in self.spells if spell.due[0] <= due <= spell.due[1]]
        return sums.where(~np.isin(np.floor(sums.logit * BINS_PER_LOGIT), bins)) if bins else sums


def _followed(spell: Spell, view: View, period: int, tally: Tally) -> Spell:
    if spell.over:
        return spell
    share = _share(view, tally, spell.segment, spell.score_bin)
    over = share is not None and share < _USUAL
    return replace(spell, due=(spell.due[0], period + 1 + view.waits[1]), over=over)


def _spikes(view: View, tally: Tally) -> Iterator[tuple[Segment, int, float]]:
    """All rows come first, so that a spike in them is not told for each segment."""
    rows = tally["rows"] * tally["observable"]
    groupings: list[tuple[Ints, list[Segment]]] = [(np.zeros_like(rows), [()])]
    for name, column in view.history.layout.columns(tally).items():
        groupings.append((column.codes, [((name, value),) for value in column.values]))
    for group, segments in groupings:
        profile = Profile.of(group, len(segments), tally["bin"], rows)
        for number, score_bin in profile.spikes():
            yield segments[number], score_bin, profile.share(number) or 0.0


def _was_spread(view: View, period: int, segment: Segment) -> bool:
    """A scorecard's few scores, or a segment's fixed one, are the model's own."""
    earlier = view.history.periods("scores", last=period - 1)[-_LOOK_BACK:]
    tallies = (view.history.tally("scores", view.version, each) for each in earlier)
    shares = [share for tally in tallies if (share := _share(view, tally, segment)) is not None]
    # The latest may hold the spell's beginning.
    return max(shares[:-1], default=1.0) < _USUAL


def _share(view: View, tally: Tally, segment: Segment, of: int | None = None) -> float | None:
    if not len(tally):
        return None
    layout, rows = view.history.layout, tally["rows"] * tally["observable"]
    for name, value in segment:
        rows *= tally.equals(layout.cell[layout.segments.index(name)], value)
    return Profile.of(np.zeros_like(rows), 1, tally["bin"], rows).share(0, of)
