"""The due periods that past outages left short of labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.decisions.labels.view import Span, View, joined
from calwatch.engine.labels.cohorts import Cohorts
from calwatch.engine.labels.outage import MADE_UP, Outage
from calwatch.engine.logodds import Floats

HARMLESS = 0.025
"""The share of a period's positives that may be missing from evidence."""


@dataclass(frozen=True)
class Debt:
    """What the latest outage still owes. A backfill may yet pay it."""

    outage: Outage
    span: Span
    bursts: float = 0.0
    """Positives that came in bulk since, stamped with the time of their delivery."""


@dataclass(frozen=True)
class Losses:
    written_off: tuple[Span, ...] = ()
    debt: Debt | None = None
    suspect: tuple[Span, ...] = ()
    """Where every row should get a label: unfit only if their rows turn out to lack some."""

    @property
    def spoilt(self) -> tuple[Span, ...]:
        return (*self.written_off, self.debt.span) if self.debt else self.written_off

    def after(self, view: View, outage: Outage, cohorts: Cohorts, curve: Floats | None) -> Self:
        """Add an outage that has ended. `curve` reaches the maturity, if there is one."""
        losses, first = self, outage.start - cohorts.maturity
        span = outage.start * view.step, view.due_span(first, outage.end)[1]
        if not view.silence_is_negative:
            losses = replace(self, suspect=joined(self.suspect, span))
            if outage.cause != "thin":
                return losses
        if not outage.lost:
            return losses
        if curve is not None and view.fixed and cohorts.index(first) >= 0:
            hit = cohorts.steps[outage.spoilt(cohorts, curve) * outage.lost > HARMLESS].tolist()
            if not hit:
                return losses
            due = view.due_span(hit[0], hit[-1])
            span = max(due[0], span[0]), due[1]
        losses = losses._without_debt()
        if curve is None or not outage.owed_by_end:
            return replace(losses, written_off=joined(losses.written_off, span))
        return replace(losses, debt=Debt(outage, span))

    def repaid(self, view: View, cohorts: Cohorts, curve: Floats) -> Self:
        """Look for a backfill: in the newest step, or under the outage's own times."""
        debt = self.debt
        if debt is None or view.period > debt.span[1]:
            return self._without_debt()
        outage, history = debt.outage, view.history
        got, owed = cohorts.flow(curve)
        gap = int(cohorts.delivered[-2::-1].argmax()) + 1
        came, usual = got[-1] + cohorts.overdue[-1], outage.level * owed[-gap:].sum()
        if came > 1.5 * usual + 5.0 * np.sqrt(usual):
            debt = replace(debt, bursts=debt.bursts + float(came - usual))
        last = (outage.end + 1) * view.step - 1
        told = sum(
            int(history.tally("arrivals", view.version, period)["positives"].sum())
            for period in history.periods("arrivals", outage.start * view.step, last)
        )
        paid = told + debt.bursts >= outage.owed_by_end * (1.0 - MADE_UP * outage.lost)
        return replace(self, debt=None if paid else debt)

    def _without_debt(self) -> Self:
        if self.debt is None:
            return self
        return replace(self, written_off=joined(self.written_off, self.debt.span), debt=None)
