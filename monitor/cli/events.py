"""Events on the terminal."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from calwatch.cli.output import print_json, say
from calwatch.core.times import DAY, Instant, as_datetime
from calwatch.core.wording import segment_name

if TYPE_CHECKING:
    from calwatch.core.events import Event

_STYLES = {"drift": "bold red", "promoted": "bold green", "resolved": "green", "rejected": "dim"}


def moment(at: Instant) -> str:
    return f"{as_datetime(at):%Y-%m-%d}" + (f" {as_datetime(at):%H:%M}" if at % DAY else "")


def print_events(
    events: Sequence["Event"], as_json: bool = False, none: str = "No events."
) -> None:
    if as_json:
        print_json({"events": [event.to_dict() for event in events]})
        return
    for event in events:
        parts = [moment(event.time), event.kind, f"{event.model} {event.version}".strip()]
        if event.segment or event.kind == "drift":
            parts.append(segment_name(event.segment))
        if event.onset is not None:
            parts.append(f"since {moment(event.onset)}")
        say("  ".join(parts), _STYLES.get(event.kind, "yellow"))
        say(textwrap.indent(textwrap.fill(event.summary, 76), "    "))
    if not events:
        say(none)
