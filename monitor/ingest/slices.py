"""Taking a large intake a range of ids at a time, so that its memory does not follow its size."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from calwatch.files import literal
from calwatch.files.sql import first_row, scratch_folder
from calwatch.ingest.intake import Intake

SLICE_ROWS = 250_000
"""Predictions and labels together."""

_TABLES = ("arrived_predictions", "arrived_labels")
_IDS = " UNION ALL ".join(f"SELECT id FROM {table}" for table in _TABLES)
_SAMPLES_PER_SLICE = 200


def slices(intake: Intake) -> Iterator[bool]:
    """Leave each range's arrivals in the intake in turn, lowest ids first; yield if more follow."""
    db = intake.db
    count = -(-first_row(db, f"SELECT count(*) FROM ({_IDS})")[0] // SLICE_ROWS)
    if count <= 1:
        yield False
        return
    sample = f"FROM ({_IDS}) USING SAMPLE reservoir({count * _SAMPLES_PER_SLICE} ROWS)"
    ids = sorted(id_ for (id_,) in db.execute(sample).fetchall())
    bounds = ids[_SAMPLES_PER_SLICE::_SAMPLES_PER_SLICE]
    folder = scratch_folder(db)
    db.execute(f"SET partitioned_write_flush_threshold = {SLICE_ROWS // 4}")
    for table in _TABLES:
        db.execute(f"""
            COPY (SELECT *, {_slice_of_id(bounds)} AS slice FROM {table})
            TO {literal(str(folder / table))}
            (FORMAT parquet, COMPRESSION lz4_raw, PARTITION_BY slice, ROW_GROUP_SIZE 4096);
            CREATE OR REPLACE TABLE {table} AS FROM {table} LIMIT 0""")
    for number in range(len(bounds) + 1):
        intake.clear()
        for table in _TABLES:
            _load(intake, table, folder / table / f"slice={number}")
        yield number < len(bounds)


def _slice_of_id(bounds: Sequence[str], first: int = 0) -> str:
    """A binary search, in SQL."""
    if not bounds:
        return str(first)
    middle = len(bounds) // 2
    below = _slice_of_id(bounds[:middle], first)
    above = _slice_of_id(bounds[middle + 1 :], first + middle + 1)
    return f"CASE WHEN id < {literal(bounds[middle])} THEN {below} ELSE {above} END"


def _load(intake: Intake, table: str, folder: Path) -> None:
    for file in folder.glob("*.parquet"):
        rows = f"read_parquet({literal(str(file))}, hive_partitioning = false)"
        intake.db.execute(f"INSERT INTO {table} FROM {rows}")
        file.unlink()
