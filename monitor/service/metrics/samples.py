"""Samples gathered by family, and their text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client import Metric, generate_latest

from calwatch.service.metrics.catalogue import FAMILIES, PREFIX

Labels = Mapping[str, str]
Texts = Mapping[str, bytes]
"""By family: two lines of header, and then its samples."""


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

    def lines(self) -> Texts:
        """The text of each family, to be joined with that of other models."""
        return {name: Samples(family).render() for name, family in self._families.items()}


def joined(texts: Sequence[Texts]) -> Iterator[bytes]:
    """Group the texts by family, each under one header, as the exposition format requires."""
    for name in FAMILIES:
        parts = [text[name] for text in texts if name in text]
        yield from parts[:1]
        yield from (part.split(b"\n", 2)[2] for part in parts[1:])
