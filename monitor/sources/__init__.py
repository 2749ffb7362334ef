"""Finding what is new in a model's files and tables."""

from collections.abc import Iterator

from calwatch.config import Files, Model
from calwatch.files.reading import Table
from calwatch.sources import files
from calwatch.sources.delivery import Delivery
from calwatch.store.marks import Marks

__all__ = ["Delivery", "deliveries"]


def deliveries(model: Model, marks: Marks) -> Iterator[Delivery]:
    """What has not been read, given the marks of what has."""
    tables: tuple[Table, ...] = ("predictions", "labels")
    for table in tables:
        source = getattr(model, table)
        if isinstance(source, Files):
            yield from files.deliveries(source, table, model.reading, marks)
