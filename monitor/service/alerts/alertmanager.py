"""An event as an alert of Alertmanager's API v2."""

from calwatch.core.events import segment_label
from calwatch.core.times import HOUR, SECOND, YEAR, Instant, iso
from calwatch.service.alerts.messages import Message

_NOTICE_LIFETIME = HOUR // 4
"""How long an event that opens no incident shows: over Alertmanager's usual group interval."""


def alert(message: Message, now: Instant) -> dict[str, object]:
    """Alertmanager would end an alert that has no end time by itself, within minutes.

    So an incident ends a year on, until its resolution repeats its labels with an end in the past.
    """
    event = message.opening or message.event
    start = min(event.time, now - SECOND)
    if message.opening:
        end = max(start, min(message.event.time, now - SECOND))
    else:
        end = now + (YEAR if event.incident else _NOTICE_LIFETIME)
    labels = {
        "alertname": "Calwatch" + event.kind.title().replace("_", ""),
        "severity": message.severity,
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
        "annotations": {"summary": message.title, "description": message.body},
        "startsAt": iso(start),
        "endsAt": iso(end),
        **({"generatorURL": message.link} if message.link else {}),
    }
