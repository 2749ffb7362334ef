"""A model's money rule, applied to its roll-ups."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from calwatch.config import Model
from calwatch.engine import money
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.measures.segments import Region
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.tally import Tally, add
from calwatch.rollups.history import History
from calwatch.rollups.layout import AMOUNT_UNIT, LOGIT_UNIT


def decision_region(model: Model) -> Region | None:
    """The configured region or, failing that, a band around the money rule's threshold.

    A rule on the amount column has no one threshold. A region learnt from the amounts would move
    under the detector's feet, so there is none; the report proposes one.
    """
    rule = model.money
    return model.decision_region or (rule.region() if rule else None)


def effect(
    history: History,
    version: str,
    periods: Iterable[PeriodNumber],
    as_of: PeriodNumber,
    before: Calibrator,
    after: Calibrator,
) -> dict[str, object] | None:
    """For an event: some due periods' decisions under `after`, against those under `before`."""
    rule = history.model.money
    tallies = [history.outcomes(version, period, as_of) for period in periods] if rule else []
    if not rule or not any(map(len, tallies)):
        return None
    due = staked(history, add(tallies))
    old, new = due.under(before).probability, due.under(after).probability
    found = money.effect(rule, old, new, due)
    return found.to_dict() | {"summary": found.describe("The change")}


def staked(history: History, due: Tally) -> Outcomes:
    """A `due` tally with unlike amounts kept apart, and each entry's mean amount."""
    found = history.sums(due, apart="stake")
    cells = due.by(*history.layout.cell, "bin", "stake")
    amounts = cells.where(cells["rows"] > 0)["amount"]
    # A roll-up adds a blank amount as 0. As NaN, those rows are reported as having no amount.
    amount = np.where(amounts == 0, np.nan, amounts / AMOUNT_UNIT / found.rows)
    # One unit down, so that rounding never lifts a score that sits on a threshold above it.
    return replace(found, raw=found.raw - 1 / LOGIT_UNIT, amount=amount)
