"""Predictions joined with their labels, as arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.logodds import Floats, Ints
from calwatch.engine.sums import Column

UNKNOWN = -1
"""The label of a row that has none, and the timestamp of a row that has none."""


@dataclass(frozen=True)
class Rows:
    """Parallel arrays, in no set order. One that the input lacks is None."""

    score: Floats
    label: NDArray[np.int8]
    calibrated: Floats | None = None
    timestamp: Ints | None = None
    amount: Floats | None = None
    """NaN where a row has none."""
    delay: NDArray[np.float32] | None = None
    """Days from the prediction to its label; NaN where either time is unknown."""
    incumbent: Floats | None = None
    """Another model's scores, for the gate."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    """Segment columns. Their codes are of the smallest unsigned type that holds them."""

    def __len__(self) -> int:
        return len(self.score)

    @property
    def probability(self) -> Floats:
        """What is judged: the score, under the calibrator if there is one."""
        return self.score if self.calibrated is None else self.calibrated

    def where(self, keep: NDArray[np.bool_]) -> Self:
        if keep.all():
            return self
        kept: dict[str, Any] = {
            name: array[keep] for name, array in vars(self).items() if isinstance(array, np.ndarray)
        }
        columns = {name: Column(c.values, c.codes[keep]) for name, c in self.columns.items()}
        return replace(self, **kept, columns=columns)
