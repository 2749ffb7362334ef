"""The periods that a decision looks back on."""

import weakref
from collections.abc import Callable

from calwatch.engine.outcomes import Outcomes, pool
from calwatch.engine.periods import PeriodNumber

Evidence = Callable[[PeriodNumber], Outcomes]
"""A due period's rows, with the labels known so far."""

MEMORY = 120  # Periods. No decision looks back further, which bounds its time.

_coarse: dict[int, dict[tuple[str, ...], Outcomes]] = {}


def coarse(sums: Outcomes, columns: tuple[str, ...]) -> Outcomes:
    """`sums` on wider bins and these columns alone; remembered for as long as `sums` lives."""
    if id(sums) not in _coarse:
        _coarse[id(sums)] = {}
        weakref.finalize(sums, _coarse.pop, id(sums))
    known = _coarse[id(sums)]
    if columns not in known:
        known[columns] = pool([sums], columns)
    return known[columns]
