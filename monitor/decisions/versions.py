"""Which of a model's versions is in service."""

from collections.abc import Mapping

import numpy as np

from calwatch.decisions.line_state import LineState
from calwatch.rollups.history import History

LOOK_BACK = 4
"""The latest periods with predictions that count as traffic. All are read anew at each close, as
predictions may be delivered after their period."""
_KEPT = 0.2
"""The weight of a period against the next: enough that a stray row on a quiet day moves nothing."""
_MAJORITY = 2.0
"""Times the current version's traffic that another needs to replace it. An even split stays."""
_FULL_SIZE = 0.25
"""Under this share of the current version's rows, a canary is no replacement for a dead feed."""


def in_service(
    history: History, lines: Mapping[str, LineState], current: str | None, at: int
) -> str:
    """The version in service at the end of a period, given the one that was before it."""
    if (champion := history.model.champion) is not None and champion in lines:
        return champion
    latest = [history.rows("scores", p) for p in history.periods("scores", last=at)[-LOOK_BACK:]]
    traffic = dict.fromkeys(lines, 0.0)
    for age, rows in enumerate(reversed(latest)):
        for version, number in rows.items():
            traffic[version] += number * _KEPT**age
    rival = max(lines.values(), key=lambda t: (traffic[t.version], t.first, t.version))
    if current is None or current not in lines:
        return rival.version
    if traffic[rival.version] <= _MAJORITY * traffic[current]:
        return current
    if not ran_beside(rival, lines[current]):
        return rival.version
    own = history.periods("scores", last=lines[current].last)[-LOOK_BACK:]
    usual = np.median([history.rows("scores", period).get(current, 0) for period in own])
    size = max(rows.get(rival.version, 0) for rows in latest)
    return rival.version if size >= _FULL_SIZE * usual else current


def ran_beside(new: LineState, old: LineState) -> bool:
    """Whether two versions shared more than the period in which one replaced the other."""
    return new.first < old.last
