"""Tables as people save them: one reader for every command and the daemon."""

from calwatch.files.raw import RawTable, Source, open_table
from calwatch.files.reading import Reading
from calwatch.files.sql import identifier, literal, workspace
from calwatch.files.staging import Staged, stage
from calwatch.files.writing import write_table

__all__ = [
    "RawTable",
    "Reading",
    "Source",
    "Staged",
    "identifier",
    "literal",
    "open_table",
    "stage",
    "workspace",
    "write_table",
]
