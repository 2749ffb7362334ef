"""An event as an alert of Alertmanager's API v2."""

from typing import Any

from calwatch.core.events import segment_label
from calwatch.core.times import HOUR, SECOND, YEAR, iso
from calwatch.service.alerts.messages import Message

_NEWS = HOUR // 4
"""How long an event that opens no incident shows: over Alertmanager's usual group interval."""


def alert(told: Message, now: int) -> dict[str, Any]:
    """Alertmanager would end an alert that has no end time by itself, within minutes.

    So an incident ends a year on, until its resolution repeats its labels with an end in the past.
    """
    event = told.opening or told.event
    start = min(event.time, now - SECOND)
    if told.opening:
        end = max(start, min(told.event.time, now - SECOND))
    else:
        end = now + (YEAR if event.incident else _NEWS)
    labels = {
        "alertname": "Calwatch" + event.kind.title().replace("_", ""),
        "severity": told.severity,
        "model": event.model,
        "version": event.version,
        "kind": event.kind,
        "cause": event.cause,
        "segment": segment_label(event.segment) if event.segment else "all",
        # Without it, a late resolution would end the next incident in the same segment.
        "event": event.id,
    }
    return {
        "labels": {name: value for name, value in labels.items() if value},
        "annotations": {"summary": told.title, "description": told.body},
        "startsAt": iso(start),
        "endsAt": iso(end),
        **({"generatorURL": told.link} if told.link else {}),
    }
