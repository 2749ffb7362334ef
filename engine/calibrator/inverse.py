"""Exact preimages, by searching the floating-point numbers with the forward map itself.

A closed-form inverse rounds differently from the forward map, and on an isotonic step's edge
that is the difference between two levels.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from calwatch.engine.logodds import Floats, Ints, expit, logit

_SIGN = np.int64(-(2**63))
_PROBES = 256
"""A numpy call costs about the same for this many values as for one."""


class UnreachableTargetError(ValueError):
    """No score is calibrated into the target."""


def buffered(lo: ArrayLike, hi: ArrayLike, buffer: ArrayLike) -> tuple[Floats, Floats]:
    """A target shrunk by `buffer` log-odds at each bound other than 0 and 1."""
    by = np.asarray(buffer, dtype=np.float64)
    return (
        np.where(by > 0, expit(logit(lo) + by), lo),
        np.where(by > 0, expit(logit(hi) - by), hi),
    )


def preimage(
    forward: Callable[[Floats], Floats], lo: Floats, hi: Floats, ends: tuple[float, float]
) -> tuple[Floats, Floats]:
    """For each target, the least and greatest x within `ends` with lo <= forward(x) <= hi.

    Both are NaN where there is none. `forward` is given arrays with a row for each target.
    """
    bottom, top = _rank(np.array(ends)).tolist()
    least = _first_reaching(forward, lo, bottom, top)
    beyond = _first_reaching(forward, np.nextafter(hi, np.inf), bottom, top)
    found = least < beyond
    return np.where(found, _number(least), np.nan), np.where(found, _number(beyond - 1), np.nan)


def _first_reaching(
    forward: Callable[[Floats], Floats], levels: Floats, bottom: int, top: int
) -> Ints:
    """The rank of the least x with forward(x) >= level; `top + 1` if there is none."""
    ways = max(2, _PROBES // max(1, len(levels)))
    short: Ints = np.full(len(levels), bottom - 1)
    stride = top + 1 - bottom
    while stride > 1:
        stride = -(-stride // ways)
        # Unsigned, since the distance from -inf to +inf does not fit in 63 bits.
        room = (top - short).astype(np.uint64)[:, None]
        ahead = np.minimum(np.arange(1, ways + 1, dtype=np.uint64) * np.uint64(stride), room)
        probes = short[:, None] + ahead.astype(np.int64)
        falls_short = forward(_number(probes)) < levels[:, None]
        falls_short = np.logical_and.accumulate(falls_short, axis=1)
        short = np.where(falls_short, probes, short[:, None]).max(axis=1)
    return short + 1


def _rank(numbers: Floats) -> Ints:
    """Number the floats in their order, so that neighbours differ by 1."""
    bits = numbers.view(np.int64)
    return np.where(bits < 0, _SIGN - bits, bits)


def _number(ranks: Ints) -> Floats:
    return np.where(ranks < 0, _SIGN - ranks, ranks).view(np.float64)
