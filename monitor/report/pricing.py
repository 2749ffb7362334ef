"""What a monitored model's calibrators have been worth, and what their errors cost."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from calwatch.decisions.records import details_of
from calwatch.engine import money
from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.outcomes import Outcomes
from calwatch.report import served
from calwatch.report.rendering import fixed, moment

if TYPE_CHECKING:
    from calwatch.report.monitored import Monitored

_IN_SERVICE = "The calibrators in service, against the raw scores"

_Change = tuple[str, Outcomes, Floats, Floats]
"""Its name, the rows that it is judged on, and their probabilities before and after."""


def price(rule: money.Rule, view: "Monitored") -> dict[str, money.Effect]:
    changes = [*_so_far(view), *_since_onset(view)]
    if not changes or (view.calibration and view.calibration.groups[0].lean):
        changes += _remaining(view)
    effects = {
        f"{name} (estimated from roll-ups)": money.effect(rule, before, after, rows)
        for name, rows, before, after in changes
    }
    exact = view.replayed.rows.outcomes if view.replayed and _has_rows(view) else None
    if exact and not np.array_equal(exact.score, exact.probability):
        saving = money.effect(rule, exact.score, exact.probability, exact)
        return {_IN_SERVICE: saving, **effects}
    return effects


def _has_rows(view: "Monitored") -> bool:
    return bool(view.replayed and view.replayed.rows.ids is not None)


def _so_far(view: "Monitored") -> Iterator[_Change]:
    past = view.timeline and view.timeline.outcomes
    if past and not _has_rows(view) and not np.allclose(past.score, past.probability):
        yield _IN_SERVICE, past, past.score, past.probability


def _since_onset(view: "Monitored") -> Iterator[_Change]:
    """The cost of the last drift: the rows that were served before its repair could reach them."""
    if not (line := view.line):
        return
    own = [event for event in view.events if event.version in line.versions]
    alarm = next((event for event in reversed(own) if event.kind == "drift"), None)
    onset = details_of(alarm).onset_due if alarm else None
    later = (
        {event.id for event in own[own.index(alarm) :] if event.kind == "promoted"} if alarm else ()
    )
    repairs = [e for e in view.judge.state.lineage(line) if e.event in later]
    if not (onset and repairs):
        return
    first = view.model.period.containing(onset)
    if found := served.as_served(view.judge, [line], first, line.judged):
        rows = found[1]
        repaired = rows.under(repairs[-1].calibrator).probability
        name = f"The latest repair, on all rows due since {moment(onset)}"
        yield name, rows, rows.probability, repaired


def _remaining(view: "Monitored") -> Iterator[_Change]:
    if view.window and view.calibration and view.calibration.overall.intercept is not None:
        rows, shift = view.window.outcomes, view.calibration.overall.intercept
        name = f"With hindsight, shifting the rows above by {fixed(shift, '+.2f')}"
        yield name, rows, rows.probability, expit(logit(rows.probability) + shift)
