"""The table of weighted outcomes, which holds single rows and roll-ups alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calwatch.engine.logodds import Floats, Ints, expit, logit

BINS_PER_LOGIT = 16
"""A row's bin is floor(raw log-odds * BINS_PER_LOGIT)."""

SCORE_FLOOR = 1e-7
"""Scores are binned as if they lay at least this far from 0 and 1."""

MISSING = ""
"""The value of a segment column where a row has none. Users see it as null."""

Segment = tuple[tuple[str, str], ...]
"""(column, value) pairs: none for all rows, one for a plain segment, several for a crossing."""

_POOLED_BINS_PER_LOGIT = 8
"""Half as many bins as a roll-up has, which halves the work of a fit."""

_MOST_REPEATS = 2.0**52
"""A float counts exactly up to here, so no row is taken to be a smaller part of the whole."""

_COUNTING_REACH = 50
"""Up to this many possible keys per entry, counting them is quicker than sorting."""


@dataclass(frozen=True)
class Column:
    """A segment column: entry i has the value `values[codes[i]]`. The values are sorted."""

    values: tuple[str, ...]
    codes: Ints

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The parts' entries in order, coded by the union of their values."""
        values = tuple(sorted(set().union(*{part.values for part in parts})))
        code = {value: number for number, value in enumerate(values)}
        codes = [
            part.codes
            if part.values == values
            else np.array([code[value] for value in part.values], np.int64)[part.codes]
            for part in parts
        ]
        return cls(values, np.concatenate([np.zeros(0, np.int64), *codes]))


@dataclass(frozen=True)
class Weighting:
    """How a table's rows are weighted."""

    ratio: float
    """A positive's weight over that of a negative with a like score: 0.1 if 1 in 10 is kept."""
    lightest: float
    """The least weight of a row."""
    single: bool = False
    """Whether each entry is one row, so that its squares follow from its weight."""


UNWEIGHTED = Weighting(1.0, 1.0)


class LogOddsMap(Protocol):
    """What `Outcomes.under` needs of a calibrator."""

    def log_odds(self, z: ArrayLike, columns: Mapping[str, Column]) -> Floats: ...


@dataclass(frozen=True)
class Outcomes:
    """Parallel arrays. An entry is one row, or the rows of one segment cell and fine bin.

    `where` and `concatenate` carry every array, also those that a subclass adds.
    """

    raw: Floats
    """The entry's raw score, on `scale`; for several rows, the mean."""
    weight: Floats | None
    """The rows of the population that each entry stands for, above 0. None if each is one."""
    positives: NDArray[Any]
    """Of that weight. Floats, but for the labels of single rows, which are bytes to save memory."""
    columns: Mapping[str, Column] = field(default_factory=dict)
    scale: Literal["logit", "probability"] = "logit"
    """Roll-ups hold log-odds and rows hold probabilities. Converting either would round it."""
    calibrated: Floats | None = None
    """The probability that a calibrator gave the entry."""
    timestamp: Ints | None = None
    amount: Floats | None = None
    """The mean of the entry's rows; NaN where they have none."""
    count: Floats | None = None
    """The rows that were logged. Like the next two, it is None where they have no weights."""
    squares: Floats | None = None
    """The sum of their squared weights."""
    positive_squares: Floats | None = None
    """The same over the positives alone."""
    subject: Ints | None = None
    """A number from 0, the same for entries that may share an outcome. Roll-ups have none."""

    def __len__(self) -> int:
        return len(self.raw)

    @property
    def logit(self) -> Floats:
        return self.raw if self.scale == "logit" else logit(self.raw)

    @property
    def score(self) -> Floats:
        return expit(self.raw) if self.scale == "logit" else self.raw

    @property
    def probability(self) -> Floats:
        """The calibrated probability, or the raw score if no calibrator was applied."""
        return self.score if self.calibrated is None else self.calibrated

    @property
    def rows(self) -> Floats:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def sampling(self) -> dict[str, Floats]:
        """`count`, `squares` and `positive_squares`; without weights, those for weights of 1."""
        if self.count is None or self.squares is None or self.positive_squares is None:
            rows = self.rows
            return {"count": rows, "squares": rows, "positive_squares": 1.0 * self.positives}
        return {name: getattr(self, name) for name in ("count", "squares", "positive_squares")}

    @property
    def logged(self) -> Floats:
        """The rows that each entry has in the log, whatever their weights."""
        return self.rows if self.count is None else self.count

    @property
    def events(self) -> NDArray[Any]:
        """The positives among them; somewhat fewer where an entry's have unequal weights."""
        if self.positive_squares is None:
            return self.positives
        return np.asarray(self.positives**2 / np.where(self.positives, self.positive_squares, 1.0))

    @cached_property
    def weighting(self) -> Weighting:
        if self.count is None or not len(self):
            return UNWEIGHTED
        single, reach = bool((self.count == 1).all()), -logit(SCORE_FLOOR)
        lightest = (self.rows if single else self.rows / self.count).min()
        bins = ((np.clip(self.logit, -reach, reach) + reach) * _POOLED_BINS_PER_LOGIT).astype(int)
        count, weight, squares = (add_up(bins, x) for x in (self.count, self.rows, self.squares))
        some = self.take(at := np.flatnonzero(self.positives > 0))
        events, positives, positive_squares = (
            add_up(bins[at], x, len(count))
            for x in (some.events, some.positives, some.positive_squares)
        )
        # The second sees a few heavy positives, and the first is not misled if none was drawn.
        ratio = max(
            _mean_ratio(positives, events, weight - positives, np.rint(count - events)),
            _mean_ratio(
                positive_squares, positives, squares - positive_squares, weight - positives
            ),
        )
        return Weighting(ratio, max(lightest, weight.sum() / _MOST_REPEATS), single)

    def counting(self, trials: Floats, events: Floats, weight: Floats | None) -> Self:
        """The same entries with these outcomes, each trial having its entry's sample weight."""
        if weight is None:
            return replace(self, weight=trials, positives=events)
        rows, positives = weight * trials, weight * events
        squares: dict[str, Any] = {"squares": weight * rows, "positive_squares": weight * positives}
        return replace(self, weight=rows, positives=positives, count=trials, **squares)

    def under(self, calibrator: LogOddsMap) -> Self:
        """The same outcomes, with the probabilities that this calibrator gives them."""
        return replace(self, calibrated=expit(calibrator.log_odds(self.logit, self.columns)))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def take(self, places: Ints) -> Self:
        """The entries at these places, in that order."""
        kept: dict[str, Any] = {name: array.take(places) for name, array in self._arrays().items()}
        columns = {name: Column(c.values, c.codes.take(places)) for name, c in self.columns.items()}
        return replace(self, **kept, columns=columns)

    def inside(self, segment: Segment) -> NDArray[np.bool_]:
        """Which entries belong to the segment."""
        member = np.ones(len(self), dtype=bool)
        for name, value in segment:
            column = self.columns.get(name)
            if column is None or value not in column.values:
                return np.zeros(len(self), dtype=bool)
            member &= column.codes == column.values.index(value)
        return member

    def log_loss(self, probability: Floats) -> float | None:
        """The mean loss per row of these probabilities; None if there are no rows."""
        if not len(self):
            return None
        positive, negative = (
            np.log(np.maximum(p, np.finfo(float).eps)) for p in (probability, 1 - probability)
        )
        rows = self.rows
        return float(-(self.positives @ positive + (rows - self.positives) @ negative) / rows.sum())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The entries of one or more tables that have the same arrays and columns.

        Only some of them need have sample weights.
        """
        if any(part.count is not None for part in parts):
            parts = [replace(part, weight=part.rows, **part.sampling) for part in parts]  # type: ignore[arg-type]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._arrays()
        }
        return replace(parts[0], **arrays, columns=_concatenate_columns(parts, [*parts[0].columns]))

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}


def pool(
    parts: Sequence[Outcomes], columns: Sequence[str], weights: Floats | None = None
) -> Outcomes:
    """Add up tables by these columns and by wider bins, counting part i `weights[i]` times.

    Its squared sample weights count as many times, so that weights of 1 change nothing.
    """
    lengths = [len(part) for part in parts]
    joined = _concatenate_columns([part for part in parts if len(part)], columns)
    if not any(lengths):
        return Outcomes(np.zeros(0), np.zeros(0), np.zeros(0), joined)
    weight = 1.0 if weights is None else np.repeat(weights, lengths)
    log_odds = np.concatenate([part.logit for part in parts])
    rows = np.concatenate([part.rows for part in parts]) * weight
    positives = np.concatenate([part.positives for part in parts]) * weight

    bins = np.floor(log_odds * _POOLED_BINS_PER_LOGIT).astype(np.int64)
    entry, member = number([bins - bins.min(), *(column.codes for column in joined.values())])
    total = add_up(entry, rows)
    sampling: dict[str, Any] = {}
    if any(part.count is not None for part in parts):
        for name in parts[0].sampling:
            sums = np.concatenate([part.sampling[name] for part in parts])
            sampling[name] = add_up(entry, sums * weight)
    return Outcomes(
        add_up(entry, rows * log_odds) / total,
        total,
        add_up(entry, positives),
        {name: Column(c.values, c.codes[member]) for name, c in joined.items()},
        **sampling,
    )


def quantiles(values: Floats, rows: Floats | None, shares: Floats) -> Floats:
    """For each share, the least value at or below which that share of the rows lies."""
    return np.asarray(np.quantile(values, shares, weights=rows, method="inverted_cdf"))


def deciles(values: Floats, rows: Floats | None) -> tuple[Floats, Ints]:
    """The nine cuts between tenths of the rows, and each entry's tenth, from 0 to 9."""
    cuts = quantiles(values, rows, np.arange(1, 10) / 10)
    return cuts, np.searchsorted(cuts, values, side="right")


def add_up(group: Ints, values: NDArray[Any] | None, groups: int = 0) -> Floats:
    """The sum of the values in each group, or the size of each if there are no values."""
    return np.asarray(np.bincount(group, values, groups), dtype=np.float64)


def number(keys: Sequence[Ints]) -> tuple[Ints, Ints]:
    """Number the combinations of `keys`. Gives each entry's number and an entry of each number."""
    numbers = np.zeros(len(keys[0]), dtype=np.int64)
    for key in keys:
        numbers = numbers * (key.max() + 1) + key
        if numbers.max() < _COUNTING_REACH * len(numbers):
            numbers = (np.cumsum(np.bincount(numbers) > 0) - 1)[numbers]
        else:
            numbers = np.unique(numbers, return_inverse=True)[1]
    member = np.zeros(numbers.max() + 1, dtype=np.int64)
    member[numbers] = np.arange(len(numbers))
    return numbers, member


def _mean_ratio(sums: Floats, sizes: Floats, other_sums: Floats, other_sizes: Floats) -> float:
    """One class's mean over the other's, in the bins that have both, as the first is spread."""
    both = (sizes > 0) & (other_sizes > 0) & (other_sums > 0)
    expected = sizes[both] @ (other_sums[both] / other_sizes[both])
    return float(sums[both].sum() / expected) if both.any() else 1.0


def _concatenate_columns(parts: Sequence[Outcomes], names: Sequence[str]) -> dict[str, Column]:
    return {name: Column.concatenate([part.columns[name] for part in parts]) for name in names}
