"""Files that match a glob."""

import hashlib
import os
from collections.abc import Iterator

from calwatch.config import Files
from calwatch.files.reading import Reading, Table
from calwatch.sources.delivery import Delivery
from calwatch.store.marks import Marks


def deliveries(source: Files, table: Table, reading: Reading, marks: Marks) -> Iterator[Delivery]:
    how = hashlib.sha256(repr(reading).encode()).hexdigest()[:16]
    for path in source.paths():
        name = os.path.relpath(path, source.folder)
        stat = path.stat()
        mark = {"size": stat.st_size, "modified": stat.st_mtime_ns, "reading": how}
        if marks.get(f"{table}:{name}") != mark:
            yield Delivery(table, name, path, {f"{table}:{name}": mark})
