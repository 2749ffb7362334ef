"""Samples gathered by family, and their text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest

from calwatch.service.metrics.catalogue import FAMILIES, PREFIX

Labels = Mapping[str, str]


@dataclass(frozen=True)
class FamilyText:
    """One family in the text format."""

    header: bytes
    samples: bytes


class Samples:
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

    def lines(self) -> dict[str, FamilyText]:
        """The text of each family, to be joined with that of other models."""
        found = {}
        for name, family in self._families.items():
            described, typed, samples = Samples(family).render().split(b"\n", 2)
            found[name] = FamilyText(b"%b\n%b\n" % (described, typed), samples)
        return found


def joined(texts: Sequence[Mapping[str, FamilyText]]) -> Iterator[bytes]:
    """Group the texts by family, each under one header, as the exposition format requires."""
    for name in FAMILIES:
        parts = [text[name] for text in texts if name in text]
        yield from (part.header for part in parts[:1])
        yield from (part.samples for part in parts)
