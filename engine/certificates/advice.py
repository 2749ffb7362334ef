"""The buffer that would have carried plans through a calibrator's past moves.

A plan is taken to sit on the very edge of its buffered target, where the cheapest plan tends to.
Real plans overshoot a little, so they fare at least as well.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator, rescaled
from calwatch.engine.certificates.verdicts import ROUNDING
from calwatch.engine.logodds import Floats, expit, logit

Move = tuple[int, Calibrator]
"""A calibrator, and the time from which it was in force."""


class ShortHistoryError(ValueError):
    """No plan made in the history has yet lived as long as was asked."""


@dataclass(frozen=True)
class Aim:
    """A target that plans are made for, in a segment, and its share of the plans."""

    lo: float
    hi: float
    segment: Mapping[str, str]
    weight: float = 1.0


@dataclass(frozen=True)
class Needs:
    """The least buffer that plans needed, weighted by how many were made so."""

    buffer: Floats
    weight: Floats
    lived: Floats
    """The part of their lifetime that had passed by the end of the history."""
    lifetimes: float
    """How many lifetimes fit the history end to end: the size of the sample."""

    def kept_by(self, buffer: float) -> float:
        """The actuarial estimate: a plan that still holds counts for as long as it has lived.

        Leaving young plans out instead would hide the latest moves.
        """
        holds = self.buffer <= buffer
        kept = (self.weight * self.lived)[holds].sum()
        return float(kept / (kept + self.weight[~holds].sum()))

    def buffer_for(self, share: float) -> float:
        """The least buffer, in hundredths, that kept this share; infinite if none did."""
        tried = np.unique(np.ceil(self.buffer * 100) / 100).tolist()
        at = bisect_left(tried, share - 1e-12, key=self.kept_by)
        return float(tried[at]) if at < len(tried) else math.inf

    def advised(self, share: float) -> float:
        """A buffer for the future: the next lifetime is one more draw after those seen.

        So the share is raised by (n + 1) / n, as in split conformal prediction.
        """
        return self.buffer_for(min(1.0, share * (self.lifetimes + 1) / self.lifetimes))


def needs(moves: Sequence[Move], aims: Sequence[Aim], lifetime: int, start: int, end: int) -> Needs:
    """For plans made evenly between `start` and `end`, from the moves made by then."""
    start = max(start, moves[0][0]) if moves else end
    if end - lifetime <= start:
        raise ShortHistoryError("the history is shorter than the lifetime")
    moves = [move for move in moves if move[0] <= end]
    times = np.array([time for time, _ in moves])
    # Between two cuts, plans are made under one calibrator and live through the same ones.
    cuts = np.unique(np.clip([start, end, end - lifetime, *times, *(times - lifetime)], start, end))
    firsts = times.searchsorted(cuts[:-1], side="right") - 1
    lasts = times.searchsorted(cuts[:-1] + lifetime, side="right")

    lo, hi, weight = np.array([(aim.lo, aim.hi, aim.weight) for aim in aims]).T
    maps = [(calibrator, _offsets(calibrator, aims)) for _, calibrator in moves]
    allowed = np.array([calibrator.preimages(lo, hi, "logit", by) for calibrator, by in maps])
    buffers = [
        _least_buffer(maps[first][0], maps[first][1], lo, hi, allowed[first:last])
        for first, last in zip(firsts, lasts, strict=True)
    ]
    weights = np.outer(np.diff(cuts), weight) * ~np.isnan(allowed[firsts, 0])
    if not weights.any():
        raise ShortHistoryError("no calibrator in the history could reach the target")
    lived = np.minimum(1.0, (end - (cuts[:-1] + cuts[1:]) / 2) / lifetime).repeat(len(aims))
    return Needs(np.ravel(buffers), weights.ravel(), lived, (end - start) / lifetime)


def _offsets(calibrator: Calibrator, aims: Sequence[Aim]) -> Floats:
    return np.nan_to_num([calibrator.segment_offset(aim.segment) for aim in aims])


def _least_buffer(
    maker: Calibrator, offsets: Floats, lo: Floats, hi: Floats, allowed: Floats
) -> Floats:
    """The buffer that shuts out every raw score that some later calibrator rejects."""
    least, greatest = allowed[:, 0].max(axis=0), allowed[:, 1].min(axis=0)
    lost = np.array([least > allowed[0, 0] + ROUNDING, greatest < allowed[0, 1] - ROUNDING])
    just_outside = np.nan_to_num([least - ROUNDING, greatest + ROUNDING])
    below, above = rescaled(
        maker.predict_offset(expit(just_outside), offsets), "probability", "logit"
    )
    needed = np.where(lost, [below - logit(lo), logit(hi) - above], 0.0).max(axis=0)
    return np.where(least <= greatest, np.maximum(needed, 0.0), math.inf)
