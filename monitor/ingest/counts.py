"""Ids for lines of counts that have none, by which a line is known when it comes again.

A line belongs to its source. Its id begins with that and its time, so that the store keeps a
source's lines in order of time. The rest stands for its score, version, segments and turn.
"""

from calwatch.rollups.layout import Layout
from calwatch.tables import Staged, literal
from calwatch.tables.sql import Workspace

LINE_ID = "counts:"
_SOURCE_DIGITS, _TIME_DIGITS = 16, 20
SOURCE_AND_TIME = len(LINE_ID) + _SOURCE_DIGITS + _TIME_DIGITS
"""How many of an id's first characters stand for these two."""


def is_unnamed(staged: Staged) -> bool:
    return "trials" in staged.columns and "id" not in staged.columns


def name_lines(db: Workspace, source: str, layout: Layout) -> None:
    same = ", ".join(("ts", "score::REAL", "version", "anchor", *layout.cell))
    db.execute(f"""
        UPDATE staged SET id = named.id FROM (
            SELECT line, '{LINE_ID}' || left(md5({literal(source)}), {_SOURCE_DIGITS})
                || lpad(ts::TEXT, {_TIME_DIGITS}, '0') || md5(json_array(
                    {same}, row_number() OVER (PARTITION BY {same} ORDER BY line))) AS id
            FROM staged
        ) named WHERE staged.line = named.line""")
