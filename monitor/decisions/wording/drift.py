"""Drift findings in words, and as the documented fields of events."""

from calwatch.core.events import Event
from calwatch.core.wording import segment_name


def left_alone(event: Event) -> str | None:
    """Why no repair is tried for this drift, if none is."""
    if not event.details.get("left_alone"):
        return None
    columns = " and ".join(column for column, _ in event.segment)
    return (
        f"Left alone, because the error is confined to {segment_name(event.segment)}, and moving"
        f" every row would make the others wrong. If probabilities may differ by {columns}, list"
        " that in repair_segments."
    )
