"""Several periods' roll-ups as one small table."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np

from calwatch.engine.logodds import Floats, Ints
from calwatch.engine.sums import Column, Segment, Sums

Evidence = Callable[[int], Sums]

MEMORY = 120
"""No decision looks back over more periods than this."""

_BINS_PER_LOGIT = 8
_coarse: dict[int, dict[tuple[str, ...], Sums]] = {}


def coarse(sums: Sums, columns: tuple[str, ...]) -> Sums:
    """`sums` on wider bins and these columns alone; remembered for as long as `sums` lives."""
    if id(sums) not in _coarse:
        _coarse[id(sums)] = {}
        weakref.finalize(sums, _coarse.pop, id(sums))
    known = _coarse[id(sums)]
    if columns not in known:
        known[columns] = pool([sums], columns)
    return known[columns]


def pool(parts: Sequence[Sums], columns: tuple[str, ...], weights: Floats | None = None) -> Sums:
    """Add up `parts`, each counted `weights[i]` times."""
    lengths = [len(part) for part in parts]
    if not any(lengths):
        return Sums(np.zeros(0), np.zeros(0), np.zeros(0), {c: _join([], c) for c in columns})
    weight = 1.0 if weights is None else np.repeat(weights, lengths)
    logit = np.concatenate([part.logit for part in parts])
    rows = np.concatenate([part.rows for part in parts]) * weight
    positives = np.concatenate([part.positives for part in parts]) * weight
    joined = {name: _join([part for part in parts if len(part)], name) for name in columns}

    bins = np.floor(logit * _BINS_PER_LOGIT).astype(np.int64)
    entry, member = number([bins - bins.min(), *(column.codes for column in joined.values())])
    total = add_up(entry, rows)
    return Sums(
        add_up(entry, rows * logit) / total,
        total,
        add_up(entry, positives),
        {name: Column(c.values, c.codes[member]) for name, c in joined.items()},
    )


def add_up(group: Ints, values: Floats, groups: int = 0) -> Floats:
    return np.asarray(np.bincount(group, values, groups), dtype=np.float64)


def number(keys: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Number the combinations of `keys`. Gives each entry's number and an entry of each number."""
    numbers = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        numbers = numbers * (key.max() + 1) + key
        if numbers.max() < 50 * len(numbers):  # Counting is several times quicker than sorting.
            numbers = (np.cumsum(np.bincount(numbers) > 0) - 1)[numbers]
        else:
            numbers = np.unique(numbers, return_inverse=True)[1]
    member = np.zeros(numbers.max() + 1, dtype=np.int64)
    member[numbers] = np.arange(len(numbers))
    return numbers, member


def inside(sums: Sums, segment: Segment) -> Floats:
    """1 for the entries of this segment, else 0."""
    member = np.ones(len(sums))
    for name, value in segment:
        column = sums.columns.get(name)
        if column is None or value not in column.values:
            return np.zeros(len(sums))
        member *= column.codes == column.values.index(value)
    return member


def _join(parts: Sequence[Sums], name: str) -> Column:
    columns = [part.columns[name] for part in parts]
    values = tuple(sorted(set().union(*{column.values for column in columns})))
    place = {value: code for code, value in enumerate(values)}
    codes = [
        c.codes if c.values == values else np.array([place[v] for v in c.values])[c.codes]
        for c in columns
    ]
    return Column(values, np.concatenate([np.zeros(0, dtype=np.int64), *codes]))
