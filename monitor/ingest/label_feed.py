"""How far a label feed has come, which a few labels with wrong times must not decide."""

from collections.abc import Iterable

from calwatch.core.times import SECOND, Instant

WITNESSES = 6
"""The feed has come to a time once this many labels have, so five stray ones move nothing."""

CLOCK_SKEW = 300 * SECOND
"""How far a sender's clock may be ahead of ours. A later time says nothing about the feed."""


def latest(times: Iterable[Instant]) -> list[Instant]:
    """As many of the latest times as `reached` needs."""
    return sorted(times)[-WITNESSES:]


def reached(times: Iterable[Instant]) -> Instant | None:
    """The time that the feed has come to, or None while it has brought too few labels."""
    witnesses = latest(times)
    return witnesses[0] if len(witnesses) == WITNESSES else None
