"""What a change of probabilities does to decisions, and what that is worth.

Acting on a row costs `cost`. Not acting loses its `amount` if the event happens. So acting pays
when probability * amount > cost, and a threshold t is the same rule with cost = t * amount.
"""

import math
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.measures.segments import Region
from calwatch.engine.measures.variance import design_effect
from calwatch.engine.outcomes import Outcomes, quantiles

CLOSE = math.log(2)
"""A decision is close when the odds are from half to twice those of its threshold."""

_CENTRAL = (0.1, 0.9)
"""The quantiles of close decisions' thresholds that a region spans."""


class RuleError(ValueError):
    """The figures given do not make a rule."""


@dataclass(frozen=True)
class Rule:
    """Act when probability > threshold, or when probability * amount > cost."""

    threshold: float | None = None
    cost: float | None = None
    amount: float | None = None
    """Without it, a cost is set against each row's own amount, and a threshold counts events."""

    def __post_init__(self) -> None:
        if (self.threshold is None) == (self.cost is None):
            raise RuleError("give either a threshold or a cost")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise RuleError(f"a threshold lies between 0 and 1, not {self.threshold}")
        for name, value in (("cost", self.cost), ("amount", self.amount)):
            if value is not None and not 0 < value < math.inf:
                raise RuleError(f"the {name} must be a number above 0, not {value}")
        if self.cost and self.amount and self.cost >= self.amount:
            raise RuleError("the cost must be below the amount, or no probability would act")

    @property
    def by_row(self) -> bool:
        """Whether each row's own amount sets its threshold."""
        return self.threshold is None and self.amount is None

    @property
    def unit(self) -> str:
        """What a saving is counted in, as a suffix. Amounts are in the user's own currency."""
        return " events' worth" if self.cost is None and self.amount is None else ""

    def describe(self) -> str:
        if self.threshold is not None:
            worth = f", an event costing {self.amount:,.10g}" if self.amount else ""
            return f"act when probability > {self.threshold:.10g}{worth}"
        amount = f"{self.amount:,.10g}" if self.amount else "amount"
        return f"act when probability \N{MULTIPLICATION SIGN} {amount} > {self.cost:,.10g}"

    def acts(self, probability: Floats, amount: Floats) -> NDArray[np.bool_]:
        if self.threshold is not None:
            return probability > self.threshold
        return probability * amount > self.price

    def region(self) -> Region | None:
        """The probabilities at which decisions are close, if they are the same for every row."""
        return None if self.by_row else _around(self.price / (self.amount or 1.0))

    @property
    def price(self) -> float:
        """What acting on one row costs."""
        return self.cost or (self.threshold or 0.0) * (self.amount or 1.0)

    def stakes(self, own: Floats | None, size: int) -> Floats:
        """What an event would lose in each row, given the rows' `own` amounts."""
        if not self.by_row:
            return np.broadcast_to(self.amount or 1.0, size)
        if own is None:
            raise RuleError("a cost needs an amount: a fixed one, or a column of them")
        return np.where(own > 0, own, 0.0)


@dataclass(frozen=True)
class Effect:
    """Deciding the same rows by new probabilities in place of old ones. Rows count by weight."""

    rule: Rule
    rows: int
    acted_before: int
    started: int
    """Rows that only the new probabilities act on."""
    stopped: int
    """Rows that only the old ones act on."""
    loss_before: float
    saving: float
    """By the outcomes that came; negative if the old probabilities did better."""
    error: float
    """The saving's standard error."""
    unpriced: int = 0
    """Rows with no amount. They are in none of the other figures."""

    @property
    def flipped(self) -> int:
        return self.started + self.stopped

    @property
    def interval(self) -> tuple[float, float]:
        return self.saving - Z95 * self.error, self.saving + Z95 * self.error

    def describe(self, change: str) -> str:
        """A sentence whose subject is the `change`, and another on any rows with no amount."""
        if not self.unpriced:
            return self._flips(change)
        return (
            f"{self._flips(change)} That leaves out the {self.unpriced:,} of"
            f" {self.rows + self.unpriced:,} rows that have no amount."
        )

    def _flips(self, change: str) -> str:
        if not self.flipped:
            return f"{change} flips none of {self.rows:,} decisions."
        low, high = self.interval if self.saving >= 0 else (-x for x in self.interval[::-1])
        return (
            f"{change} flips {self.flipped:,} of {self.rows:,} decisions ({self.started:,} to"
            f" acting, {self.stopped:,} away from it) and would have"
            f" {'saved' if self.saving >= 0 else 'lost'} {spell(abs(self.saving))}{self.rule.unit}"
            f" on them (95% interval {spell(low)} to {spell(high)})"
            f"{', which chance could explain' * (low <= 0)}."
        )

    def to_dict(self) -> dict[str, object]:
        low, high = self.interval
        figures = {name: value for name, value in asdict(self).items() if name != "error"}
        extra = {"flipped": self.flipped, "saving_low": low, "saving_high": high}
        return figures | extra | {"rule": self.rule.describe()}


def effect(rule: Rule, before: Floats, after: Floats, rows: Outcomes) -> Effect:
    """Each entry's rows have these probabilities, and its amount each.

    A row whose amount is below zero has nothing at stake. One whose amount is NaN is left out.
    """
    k, n, amount = rows.positives.astype(np.float64), rows.rows, rows.amount
    stake, cost = rule.stakes(amount, len(before)), rule.price
    old, new = rule.acts(before, stake), rule.acts(after, stake)
    missed, paid = k * stake, n * cost
    flip = old != new
    # Flipped rows lie between the two probabilities, so their mean gives the outcomes' variance
    # even where no event was seen. Where more were seen than that allows, the events give it.
    p = (before[flip] + after[flip]) / 2
    squares = stake[flip] ** 2
    variance = max(
        float(squares @ (n[flip] * p * (1 - p))),
        float(squares @ (k[flip] * (1 - p) ** 2 + (n[flip] - k[flip]) * p**2)),
    )
    gain = stake[flip] * np.where(new[flip], 1, -1)
    variance *= design_effect(rows.where(flip), p, np.zeros(len(p), np.int64), 1, gain)[0]
    unpriced = round(n[np.isnan(amount)].sum()) if rule.by_row and amount is not None else 0
    return Effect(
        rule,
        rows=round(n.sum()) - unpriced,
        acted_before=round(n[old].sum()),
        started=round(n[new & ~old].sum()),
        stopped=round(n[old & ~new].sum()),
        loss_before=float(np.where(old, paid, missed).sum()),
        saving=float(((missed - paid)[flip] * np.where(new[flip], 1, -1)).sum()),
        error=math.sqrt(variance),
        unpriced=unpriced,
    )


def close_region(
    rule: Rule, probability: Floats, amount: Floats | None, rows: ArrayLike = 1.0
) -> Region | None:
    """`Rule.region` or, where rows have their own thresholds, where most close decisions lie.

    It never looks at an outcome, so a test within it keeps its error rate.
    """
    if not rule.by_row:
        return rule.region()
    stake = rule.stakes(amount, len(probability))
    can = np.flatnonzero(stake > rule.price)
    close = can[np.abs(logit(probability[can]) - logit(rule.price / stake[can])) <= CLOSE]
    if not len(close):
        return None
    weights = np.broadcast_to(rows, len(probability))[close]
    thresholds = rule.price / stake[close]
    low, high = quantiles(thresholds, weights, np.array(_CENTRAL))
    return _around(low)[0], _around(high)[1]


def spell(value: float) -> str:
    """A sum of money, to about three figures or to the unit."""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def _around(threshold: float) -> Region:
    low, high = expit(logit(threshold) + np.array([-CLOSE, CLOSE])).tolist()
    return low, high
