"""Period numbers, as a type that mypy holds apart from counts and from instants."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NewType, cast, overload

if TYPE_CHECKING:

    class PeriodNumber(int):
        """A period's place on its grid. Two of them differ by a plain count of periods."""

        def __add__(self, count: int, /) -> "PeriodNumber": ...
        @overload
        def __sub__(self, other: "PeriodNumber", /) -> int: ...  # type: ignore[overload-overlap]
        @overload
        def __sub__(self, count: int, /) -> "PeriodNumber": ...
        def __sub__(self, other: int, /) -> int: ...

else:
    PeriodNumber = NewType("PeriodNumber", int)

PERIOD_ZERO = PeriodNumber(0)
"""The first period of 1970, which stands for a period before any data."""


def period_range(first: PeriodNumber, stop: PeriodNumber) -> Sequence[PeriodNumber]:
    """The periods from `first` up to, but not including, `stop`."""
    return cast("Sequence[PeriodNumber]", range(first, stop))
