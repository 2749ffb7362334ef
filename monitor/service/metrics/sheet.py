"""Samples gathered by family, and their text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest

from calwatch.service.metrics.catalogue import FAMILIES, PREFIX

Labels = Mapping[str, str]


@dataclass(frozen=True)
class Lines:
    """One family in the text format."""

    header: bytes
    samples: bytes


class Sheet:
    """A collector that is filled once and thrown away, so no series outlives its subject."""

    def __init__(self, *families: Metric) -> None:
        self._families = {family.name: family for family in families}

    def add(self, name: str, labels: Labels, value: float | None) -> None:
        """An undefined figure has no series."""
        if value is None:
            return
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(
                PREFIX + name.removesuffix("_total"), FAMILIES[name], kind
            )
        self._families[name].add_sample(PREFIX + name, dict(labels), float(f"{value:.12g}"))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def render(self) -> bytes:
        return generate_latest(self)

    def lines(self) -> dict[str, Lines]:
        """By family, to be joined with other sheets'."""
        found = {}
        for name, family in self._families.items():
            described, typed, samples = Sheet(family).render().split(b"\n", 2)
            found[name] = Lines(b"%b\n%b\n" % (described, typed), samples)
        return found


def joined(sheets: Sequence[Mapping[str, Lines]]) -> Iterator[bytes]:
    """The format wants each family's samples together, under one header."""
    for name in FAMILIES:
        parts = [sheet[name] for sheet in sheets if name in sheet]
        yield from (part.header for part in parts[:1])
        yield from (part.samples for part in parts)
