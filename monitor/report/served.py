"""A model's due rows, each under the calibrator that was in force when it was predicted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import expit
from calwatch.engine.tally import Tally, add
from calwatch.events import Event
from calwatch.judging.judge import Judge
from calwatch.judging.money import staked
from calwatch.judging.track import Track
from calwatch.report.outcomes import Outcomes
from calwatch.report.timeline import Grid
from calwatch.rollups.layout import WAIT_UNIT
from calwatch.times import instant

_REACH = 90
"""The most periods by which the recent rows go back to take in the calibrator's fit."""


@dataclass(frozen=True)
class Window:
    """The outcomes that came due from one instant to another."""

    start: int
    end: int
    outcomes: Outcomes


def due_onset(event: Event) -> int | None:
    """When a drift's first rows came due. The event's own onset is when they were predicted."""
    onset = event.details.get("onset_due")
    return instant(onset) if onset else None


def recent(judge: Judge, track: Track, events: Sequence[Event]) -> Window | None:
    """Under the calibrator now in force. The days since a change are too few without its fit."""
    if not (periods := judge.recent(track)):
        return None
    period, first, last = judge.dossier.model.period, periods[0], periods[-1]
    change = judge.dossier.history_of(track.version)[-1].event
    fitted = next((event.details.get("fitted_on") for event in events if event.id == change), None)
    if fitted and track.changed is not None and first <= track.changed + 1:
        first = min(first, max(period.containing(instant(fitted["first"])), last - _REACH))
    numbers = _judged(judge, track, first, last)
    due = [judge.history.outcomes(track.version, number, track.closed) for number in numbers]
    outcomes = _under(judge, track.watch.calibrator, due) if due else None
    return Window(period.start(first), period.end(last), outcomes) if outcomes else None


def as_served(
    judge: Judge, tracks: Sequence[Track], first: int, last: int
) -> tuple[Grid, Outcomes] | None:
    """The judged due periods from first to last, summed into the spans of a grid."""
    period = judge.dossier.model.period
    every = (
        (track, number, judge.history.outcomes(track.version, number, track.closed))
        for track in tracks
        for number in _judged(judge, track, first, last)
    )
    found = [(track, number, due) for track, number, due in every if due["rows"].sum() > 0]
    if not found:
        return None
    numbers = [number for _, number, _ in found]
    rows, positives = (sum(due[name].sum() for *_, due in found) for name in ("rows", "positives"))
    grid = Grid.over(period, min(numbers), max(numbers), min(positives, rows - positives))
    pieces: defaultdict[tuple[int, Calibrator], list[Tally]] = defaultdict(list)
    for track, number, due in found:
        start = int(grid.edges[np.searchsorted(grid.edges, period.start(number), "right") - 1])
        for calibrator, piece in _by_calibrator(judge, track, number, due):
            pieces[start, calibrator].append(piece)
    return grid, Outcomes.joined([_under(judge, c, due, at) for (at, c), due in pieces.items()])


def _judged(judge: Judge, track: Track, first: int, last: int) -> list[int]:
    periods = judge.history.periods("due", max(first, track.first), min(last, track.judged))
    return [period for period in periods if not track.feed.distrusts(period)]


def _under(judge: Judge, calibrator: Calibrator, due: Sequence[Tally], time: int = 0) -> Outcomes:
    sums, amount = staked(judge.history, add(due))
    probability = expit(calibrator.log_odds(sums.logit, sums.columns))
    times = np.full(len(sums), time)
    return Outcomes(
        expit(sums.logit), probability, sums.positives, sums.rows, sums.columns, times, amount
    )


def _by_calibrator(
    judge: Judge, track: Track, number: int, due: Tally
) -> Iterator[tuple[Calibrator, Tally]]:
    """Roll-ups keep each entry's mean wait from prediction to due, which dates its rows."""
    entries, period = judge.dossier.history_of(track.version), judge.dossier.model.period
    # Corrected labels are entries with no rows, and must stay with the rows that they correct.
    due = due.by(*judge.history.layout.cell, "bin", "stake")
    middle = (period.start(number) + period.end(number)) / 2
    predicted = middle - due["wait"] / np.maximum(due["rows"], 1) * WAIT_UNIT
    era = np.searchsorted([entry.since for entry in entries[1:]], predicted, "right")
    for index in np.unique(era).tolist():
        yield entries[index].calibrator, due.where(era == index)
