"""Instants, durations and periods. Instants are whole microseconds since 1970, UTC."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import TYPE_CHECKING, NewType, Self, overload

from calwatch.engine.periods import PeriodNumber

if TYPE_CHECKING:

    class Instant(int):
        """A point in time. Two of them differ by a duration, which is a plain int."""

        def __add__(self, length: int, /) -> "Instant": ...
        @overload
        def __sub__(self, other: "Instant", /) -> int: ...  # type: ignore[overload-overlap]
        @overload
        def __sub__(self, length: int, /) -> "Instant": ...
        def __sub__(self, other: int, /) -> int: ...

else:
    Instant = NewType("Instant", int)

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365 * DAY + 6 * HOUR

EPOCH = Instant(0)
"""Stands for a time before any data."""

_EPOCH_DATETIME = datetime(1970, 1, 1, tzinfo=UTC)
_FIRST_MONDAY = 4 * DAY
_UNITS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": WEEK}
_UNITS |= {"y": 365 * DAY, "mo": 365 * DAY // 12}  # so that 12mo, 1y and 365d are alike


def clock() -> Instant:
    return Instant(time.time_ns() // 1000)


def instant(moment: str | date) -> Instant:
    """Read an ISO 8601 time or date; with no zone it is UTC."""
    try:
        parsed = datetime.fromisoformat(str(moment))
    except ValueError:
        raise ValueError(f"{moment!r} is not a time; write it as 2026-03-01T12:00:00Z") from None
    elapsed = parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH_DATETIME
    return Instant(elapsed // timedelta(microseconds=1))


def as_datetime(at: Instant) -> datetime:
    return _EPOCH_DATETIME + timedelta(microseconds=at)


def iso(at: Instant) -> str:
    return as_datetime(at).isoformat()


def duration(text: str | timedelta) -> int:
    """Read a length of time such as "90d"."""
    if isinstance(text, timedelta) and text >= timedelta(0):
        return text // timedelta(microseconds=1)
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(mo|[smhdwy])", str(text).strip())
    if not match:
        raise ValueError(
            f'{text!r} is not a duration; write it as "30s", "5m", "1h", "90d", "12mo" or "1y"'
        )
    return round(float(match[1]) * _UNITS[match[2]])


def spell(length: int) -> str:
    """Write a duration in the largest unit, up to days, that holds it whole, or else in months."""
    if length % DAY and length % _UNITS["mo"] == 0:
        return f"{length // _UNITS['mo']}mo"
    unit = next((u for u in "dhm" if length % _UNITS[u] == 0), "s")
    return f"{length / _UNITS[unit]:g}{unit}"


@dataclass(frozen=True)
class Period:
    """A grid that cuts time into numbered periods.

    SQL only ever computes a *slot*, (instant - origin) // step. A slot is the period itself,
    except under calendar months, where it is a day and `of_slot` finds the month.
    """

    step: int
    months: int = 0

    @classmethod
    def parse(cls, text: str | timedelta) -> Self:
        if match := re.fullmatch(r"([1-9]\d?) ?(mo|y)", str(text).strip()):
            return cls(DAY, int(match[1]) * _UNITS[match[2]] // _UNITS["mo"])
        try:
            step = duration(text)
        except ValueError:
            step = 0
        if not SECOND <= step <= YEAR:
            raise ValueError(f'{text!r} is not a period; write it as "1h", "1d", "7d" or "1mo"')
        return cls(step)

    def __str__(self) -> str:
        return f"{self.months}mo" if self.months else spell(self.step)

    @property
    def origin(self) -> Instant:
        return Instant(_FIRST_MONDAY if self.step % WEEK == 0 else 0)

    @property
    def length(self) -> int:
        """The mean length of a period."""
        return self.months * YEAR // 12 or self.step

    def of_slot(self, slot: int) -> PeriodNumber:
        if not self.months:
            return PeriodNumber(slot)
        day = as_datetime(Instant(slot * DAY))
        return PeriodNumber(((day.year - 1970) * 12 + day.month - 1) // self.months)

    def containing(self, at: Instant) -> PeriodNumber:
        return self.of_slot((at - self.origin) // self.step)

    def start(self, number: PeriodNumber) -> Instant:
        if not self.months:
            return self.origin + number * self.step
        years, month = divmod(number * self.months, 12)
        return instant(date(1970 + years, month + 1, 1))

    def end(self, number: PeriodNumber) -> Instant:
        return self.start(number + 1)
