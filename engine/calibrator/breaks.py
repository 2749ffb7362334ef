"""Finding which piece of a piecewise map each value lies in."""

from bisect import bisect_right
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.logodds import Floats

_CELLS = 8192
_FEW = 2048


class Breaks:
    """`searchsorted(side="right")`, made fast for one value and for very many.

    A binary search stalls on its unpredictable branches. Most values fall in a cell of an even
    grid that holds no break, so a look-up answers for them and only the rest are searched.
    """

    def __init__(self, breaks: tuple[float, ...]) -> None:
        self._breaks, self._array = breaks, np.array(breaks)

    def passed(self, values: Floats) -> Any:
        """How many breaks lie at or below each value."""
        if isinstance(values, float):
            return bisect_right(self._breaks, float(values))
        if values.size < _FEW or len(self._breaks) < 3:
            return self._array.searchsorted(values, side="right")
        found = self._by_cell[self._cell(values)]
        unsure = found < 0
        found[unsure] = self._array.searchsorted(values[unsure], side="right")
        return found

    @cached_property
    def _by_cell(self) -> NDArray[np.intp]:
        # `_cell` is monotone despite rounding, so a break in a lower cell is a lower break.
        cells = self._cell(self._array)
        table = cells.searchsorted(np.arange(_CELLS + 2))
        table[cells] = -1
        return table

    def _cell(self, values: Floats) -> NDArray[np.intp]:
        first, width = self._breaks[0], max(self._breaks[-1] - self._breaks[0], 1e-9)
        with np.errstate(over="ignore"):
            place = (values - first) * (_CELLS / width) + 1.0
        return np.fmin(np.maximum(place, 0.0), _CELLS + 1.0).astype(np.intp)
