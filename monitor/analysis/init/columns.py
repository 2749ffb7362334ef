"""Which column of an export is which, judged by its name and a sample of its values."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from calwatch.tables import Reading, open_table
from calwatch.tables.columns import COLUMNS, ColumnSpec, Kind
from calwatch.tables.fields import loose_number
from calwatch.tables.headers import plain
from calwatch.tables.sql import Workspace, first_row

_SAMPLE_ROWS = 50_000
_MOST_COLUMNS = 300
_MOST_VALUES = 30
_DATE = r"^\d{1,4}[-/. ](\d\d?|\pL{3,9})[-/. ]\d{2,4}\b|^\pL{3,9} \d\d?,? \d{4}"


@dataclass(frozen=True)
class ColumnProfile:
    header: str
    filled: int
    distinct: int
    numeric: bool
    whole: bool
    dated: bool
    low: float | None
    high: float | None

    def named(self, pattern: str) -> bool:
        words = plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.header))
        return bool(re.search(rf"(^|_)({pattern})($|_)", words))

    def between(self, low: float, high: float) -> bool:
        return self.numeric and low <= (self.low or 0) and (self.high or 0) <= high

    @property
    def key(self) -> bool:
        unique = self.distinct > 0.8 * self.filled
        return unique and not self.dated and (self.whole or not self.numeric)

    @property
    def identifies(self) -> bool:
        return self.key and any(self.named(c.synonyms) for c in COLUMNS if c.kind == "id")

    @property
    def recurs(self) -> bool:
        """Whether it names many accounts or the like, each in several rows."""
        many = self.distinct > _MOST_VALUES and not self.key and not self.dated
        return many and (self.whole or not self.numeric) and self.named(_SUBJECT)

    @property
    def categorical(self) -> bool:
        few = 2 <= self.distinct <= min(_MOST_VALUES, self.filled / 2)
        return few and not self.dated and (not self.numeric or (self.whole and self.distinct <= 10))


_SUBJECT = r"id|(account|customer|client|borrower|loan|user|patient|event|question)(id|$)"
_SCORED = r"scored?|scoring|predict\w*|created|decision|applied|application"
"""Words that tell the time of scoring from a row's other dates."""

_SIGNS: Mapping[Kind, Sequence[Callable[[ColumnProfile, str], bool]]] = {
    "id": (lambda c, words: c.key and c.named(words), lambda c, _: c.key and not c.numeric),
    "time": (
        lambda c, _: c.dated and c.named(_SCORED),
        lambda c, words: c.dated and c.named(words),
        lambda c, _: c.dated,
        lambda c, words: c.between(25_000, 1e19) and c.named(words),
    ),
    "score": (
        lambda c, words: c.between(0, 1) and not c.whole and c.named(words),
        lambda c, words: c.between(-100, 100) and c.distinct > 2 and c.named(words),
        lambda c, _: c.between(0, 1) and not c.whole,
    ),
    "label": (lambda c, words: 1 <= c.distinct <= 3 and c.named(words),),
    "text": (lambda c, words: c.named(words),),
    "amount": (lambda c, words: c.numeric and c.named(words),),
}
"""What marks each kind of column, given its synonyms. The surest sign comes first."""


def profile(db: Workspace, path: Path, reading: Reading) -> list[ColumnProfile]:
    expect = [*(column.name for column in COLUMNS if column.synonyms), *reading.columns.values()]
    with closing(open_table(db, path, reading, expect=expect)) as raw, raw.reading():
        db.execute(f"""CREATE OR REPLACE TABLE sample AS
            FROM {raw.view} WHERE fault IS NULL LIMIT {_SAMPLE_ROWS}""")
    named = [(i, header) for i, header in enumerate(raw.headers[:_MOST_COLUMNS]) if header]
    return [ColumnProfile(header, *first_row(db, _profile_query(f"c{i}"))) for i, header in named]


def guess(role: ColumnSpec, columns: Sequence[ColumnProfile], taken: Sequence[str]) -> list[str]:
    """The headers that may be this column, the likeliest first."""
    free = [column for column in columns if plain(column.header) not in map(plain, taken)]
    if exact := [column.header for column in free if plain(column.header) == role.name]:
        return exact[:1]
    found = (c.header for sign in _SIGNS[role.kind] for c in free if sign(c, role.synonyms))
    return list(dict.fromkeys(found))


def _profile_query(column: str) -> str:
    # Shares and quantiles, so that a few bad rows do not change what a column is.
    return f"""
        SELECT count(t), count(DISTINCT t), count(n) > 0.9 * count(t),
            coalesce(bool_and(n = round(n)), false),
            count(*) FILTER (regexp_matches(t, '{_DATE}')) > 0.9 * count(t),
            quantile_disc(n, 0.02), quantile_disc(n, 0.98)
        FROM (SELECT t, CASE WHEN isfinite(x) THEN x END AS n FROM (
            SELECT nullif(trim({column}::VARCHAR), '') AS t, {loose_number("rtrim(t, '%')")} AS x
            FROM sample))"""
