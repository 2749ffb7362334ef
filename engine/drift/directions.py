"""The ways in which a calibrator can be wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from calwatch.engine.drift.likelihood import mean
from calwatch.engine.drift.policy import Policy
from calwatch.engine.logodds import Floats, Ints, logit
from calwatch.engine.outcomes import Outcomes, Segment, number

Kind = Literal["base_rate", "slope", "decision_region", "bucket", "segment"]

FAR = 50.0
"""A log-odds that stands for "no bound"."""

_SHARES: dict[Kind, float] = {
    "base_rate": 0.45,
    "slope": 0.2,
    "decision_region": 0.2,
    "bucket": 0.05,
    "segment": 0.25,
}
"""Of the false alarms: the commoner or costlier a kind of error, the more."""

_LEAST_DEVIATION = 0.7  # Log-odds. Scores that hardly differ would invite bets on absurd slopes.
_SLOPE_REACH = 4.0  # Standard deviations beyond which a stray score moves no further.
_SPREAD_MEMORY = 50.0  # Information kept from earlier periods: enough to steady a thin period.
_BUCKET_EDGES = (-FAR, -1.4, -0.7, 0.0, 0.7, 1.4, FAR)  # In standard deviations of the log-odds.


@dataclass(frozen=True)
class Direction:
    """An error of size a in this direction moves a row's log-odds by a * `along(...)`."""

    kind: Kind
    segment: Segment = ()
    low: float = -FAR
    high: float = FAR
    pivot: float = 0.0
    spread: float = 1.0
    place: int = 0
    """Tells one bucket from another, since their bounds follow the scores."""

    @cached_property
    def key(self) -> str:
        return repr(self.segment) if self.segment else f"{self.kind} {self.place}"

    @cached_property
    def family(self) -> str:
        """Directions of one family are taken to suffer shocks of one size."""
        if self.segment:
            return repr(tuple(column for column, _ in self.segment))
        return "base_rate" if self.kind == "base_rate" else "shape"

    @property
    def is_offset(self) -> bool:
        return self.kind in ("base_rate", "segment")

    def along(self, sums: Outcomes, log_odds: Floats) -> Floats:
        if self.segment:
            return sums.inside(self.segment).astype(np.float64)
        if self.kind == "slope":
            return (np.clip(log_odds, self.low, self.high) - self.pivot) / self.spread
        if self.kind == "base_rate":
            return np.ones(len(log_odds))
        return ((log_odds >= self.low) & (log_odds < self.high)).astype(np.float64)


@lru_cache(maxsize=4096)
def _segment(columns: tuple[str, ...], values: tuple[str, ...]) -> Direction:
    return Direction("segment", tuple(zip(columns, values, strict=True)))


def families(policy: Policy) -> list[str]:
    """Those that can have shocks of their own, as `Direction.family` names them."""
    return ["shape", *map(repr, policy.watched)]


@dataclass(frozen=True)
class Term:
    direction: Direction
    size: float


def moved(sums: Outcomes, log_odds: Floats, terms: Sequence[Term]) -> Floats:
    return sum((term.size * term.direction.along(sums, log_odds) for term in terms), log_odds)


@dataclass(frozen=True)
class Spread:
    """Where the log-odds have lately lain, each row counted by its information."""

    weight: float = 0.0
    centre: float = 0.0
    square: float = 0.0

    @property
    def deviation(self) -> float:
        return float(np.sqrt(max(self.square - self.centre**2, _LEAST_DEVIATION**2)))

    def including(self, log_odds: Floats, information: Floats) -> "Spread":
        kept, new = min(self.weight, _SPREAD_MEMORY), float(information.sum())
        return Spread(
            kept + new,
            (kept * self.centre + new * mean(log_odds, information)) / (kept + new),
            (kept * self.square + new * mean(log_odds**2, information)) / (kept + new),
        )


def pooled_directions(spread: Spread, policy: Policy) -> list[Direction]:
    """The base rate, then the slope, then the bumps."""
    centre, deviation = spread.centre, spread.deviation
    reach = _SLOPE_REACH * deviation
    found = [
        Direction("base_rate"),
        Direction("slope", (), centre - reach, centre + reach, centre, deviation),
    ]
    if policy.decision_region:
        low, high = np.clip(logit(policy.decision_region), -FAR, FAR).tolist()
        found.append(Direction("decision_region", (), low, high))
    edges = [e if abs(e) == FAR else centre + e * deviation for e in _BUCKET_EDGES]
    bounds = [pair for width in (1, 2) for pair in zip(edges, edges[width:], strict=False)]
    return found + [Direction("bucket", (), *pair, place=i) for i, pair in enumerate(bounds)]


@dataclass(frozen=True)
class Basis:
    """Directions laid over a table's entries. Segments stay sparse: there may be hundreds."""

    directions: list[Direction]
    dense: Floats
    """A row for each pooled direction; these come first."""
    groups: list[Ints]
    """For each column or crossing, the number of every entry's segment within it."""

    @classmethod
    def over(
        cls,
        sums: Outcomes,
        log_odds: Floats,
        pooled: Sequence[Direction],
        crossings: Sequence[tuple[str, ...]],
    ) -> "Basis":
        directions, groups = list(pooled), []
        for names in crossings:
            columns = [sums.columns[name] for name in names]
            group, members = number([column.codes for column in columns])
            values = ([c.values[code] for code in c.codes[members].tolist()] for c in columns)
            directions += [_segment(names, cell) for cell in zip(*values, strict=True)]
            groups.append(group)
        return cls(directions, np.array([d.along(sums, log_odds) for d in pooled]), groups)

    @property
    def pooled(self) -> list[Direction]:
        return self.directions[: len(self.dense)]

    @cached_property
    def priors(self) -> Floats:
        """Each direction's share of the false alarms. They add up to 1."""
        kinds = [direction.kind for direction in self.pooled]
        shares = [_SHARES[kind] / kinds.count(kind) for kind in kinds]
        for count in self._counts:
            shares += [_SHARES["segment"] / len(self.groups) / count] * count
        return np.asarray(np.divide(shares, sum(shares)))

    @cached_property
    def _counts(self) -> list[int]:
        return [int(group.max()) + 1 for group in self.groups]

    def totals(self, values: Floats, power: int = 1) -> Floats:
        """For each direction x, the sum of x ** power * values."""
        dense = self.dense if power == 1 else self.dense**power
        return np.concatenate([dense @ values, *(np.bincount(g, values) for g in self.groups)])

    def column(self, index: int) -> Floats:
        if index < len(self.dense):
            return np.asarray(self.dense[index])
        index -= len(self.dense)
        for group, count in zip(self.groups, self._counts, strict=True):
            if index < count:
                return np.asarray(group == index, dtype=np.float64)
            index -= count
        raise IndexError(index)
