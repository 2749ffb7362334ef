"""Runs of due periods."""

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.logodds import Ints

Span = tuple[int, int]
"""Due periods from the first to the last, inclusive."""

_REMEMBERED = 60
"""Spans. With a period between each two, they reach as far back as any decision looks."""


def within(spans: tuple[Span, ...], periods: Ints | int) -> NDArray[np.bool_]:
    inside = np.zeros(np.shape(periods), dtype=bool)
    for first, last in spans:
        inside |= (first <= periods) & (periods <= last)
    return inside


def joined(spans: tuple[Span, ...], new: Span) -> tuple[Span, ...]:
    """The spans with one more, in order, and merged where they touch."""
    merged: list[Span] = []
    for first, last in sorted((*spans, new)):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return tuple(merged[-_REMEMBERED:])
