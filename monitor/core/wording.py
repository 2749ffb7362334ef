"""How segments, shares and counts are written for people."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from calwatch.core.times import Instant, iso
from calwatch.engine.spelling import look_alikes

if TYPE_CHECKING:
    from calwatch.engine.outcomes import Segment


def segment_name(segment: "Segment") -> str:
    named = (f"{column} = {value or '(missing)'}" for column, value in segment)
    return ", ".join(named) or "all rows"


def period_name(start: Instant) -> str:
    """The day on which a period starts, with the time unless that is midnight."""
    return iso(start)[:16].removesuffix("T00:00")


def spelt_twice(column: str, values: Iterable[str]) -> str | None:
    """A warning if two values look like one. They are not merged: the grades Aa and AA are two."""
    if not (pair := look_alikes(values)):
        return None
    return (
        f"The segment column {column!r} has both {pair[0]!r} and {pair[1]!r}, which are judged"
        " apart. If they mean the same, spell them alike."
    )


def percent(share: float | None) -> str:
    """With enough digits to tell rare events apart."""
    if share is None:
        return "-"
    near = min(share, 1 - share)
    return f"{share:.{1 if near == 0 or near >= 0.1 else 2 if near >= 0.001 else 4}%}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
