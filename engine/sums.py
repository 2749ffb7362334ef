"""Roll-ups as the engine sees them: counts per segment cell and fine bin of the raw log-odds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.logodds import Floats, Ints

BINS_PER_LOGIT = 16
"""A row's bin is floor(raw log-odds * BINS_PER_LOGIT)."""

SCORE_FLOOR = 1e-7
"""Scores are binned as if they lay at least this far from 0 and 1."""

MISSING = ""
"""The value of a segment column where a row has none. Users see it as null."""

Segment = tuple[tuple[str, str], ...]
"""(column, value) pairs: none for all rows, one for a plain segment, several for a crossing."""


@dataclass(frozen=True)
class Column:
    """A segment column: entry i has the value `values[codes[i]]`. The values are sorted."""

    values: tuple[str, ...]
    codes: Ints


@dataclass(frozen=True)
class Sums:
    """Parallel arrays with one entry per occupied (cell, bin), in a reproducible order."""

    logit: Floats
    """The mean raw log-odds of the entry's rows."""
    rows: Floats
    """Rows whose outcome is known; always above 0."""
    positives: Floats
    columns: Mapping[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        columns = {name: Column(c.values, c.codes[keep]) for name, c in self.columns.items()}
        return type(self)(self.logit[keep], self.rows[keep], self.positives[keep], columns)
