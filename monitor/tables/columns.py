"""The one specification of calwatch's columns.

Staging, warehouse mode, the config's `columns`, `--column` and `init` all follow `COLUMNS`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from calwatch.core.times import instant

Table = Literal["predictions", "labels"]
Kind = Literal["id", "text", "time", "score", "amount", "label", "flag", "weight", "count"]

MAX_TEXT_BYTES = 512
MAX_WEIGHT = 1e30
"""Far above any real weight, and low enough for sums of squares to stay finite."""
MAX_COUNT = 10**10
"""In one row. More would overflow the 64-bit sums of the roll-ups."""
LATEST = instant("2200-01-01")
"""A later time is taken for a misread one."""


@dataclass(frozen=True)
class Domain:
    """The values that one kind of column may hold."""

    sql_type: str
    """Its DuckDB type once staged."""
    complaint: str
    """Completes the sentence that begins with a bad cell."""
    absent: str = "NULL"
    """SQL for the value where a source has none."""
    bounds: tuple[float, float] | None = None


_BAD_TEXT = f"holds a NUL, is over {MAX_TEXT_BYTES} bytes, or is a rounded number"

DOMAINS: Mapping[Kind, Domain] = {
    "id": Domain("TEXT", _BAD_TEXT),
    "text": Domain("TEXT", _BAD_TEXT, absent="''"),
    "time": Domain("BIGINT", "is not a time between 1970 and 2200", bounds=(0, LATEST)),
    "score": Domain("DOUBLE", "is not a probability", bounds=(0, 1)),
    "amount": Domain("DOUBLE", "is not a number", bounds=(-1e300, 1e300)),
    "label": Domain("TINYINT", "is not 0, 1, true or false"),
    "flag": Domain("BOOLEAN", "is not true or false", absent="true"),
    "weight": Domain("DOUBLE", "is not a weight of 0 or more", "1", bounds=(0, MAX_WEIGHT)),
    "count": Domain("BIGINT", "is not a whole number of 0 or more", bounds=(0, MAX_COUNT)),
}


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    """What users call it, and the header that is looked for by default."""
    target: str
    """Its name in a staged table."""
    kind: Kind
    in_labels: bool = False
    """Whether a table of labels has it too."""
    synonyms: str = ""
    """A regular expression for the words in a header by which `init` proposes it."""

    @property
    def domain(self) -> Domain:
        return DOMAINS[self.kind]

    @property
    def absent(self) -> str:
        return "1" if self.target == "trials" else self.domain.absent

    @property
    def segment(self) -> bool:
        return self.target[1:].isdigit()


_ID = r"\w*id|key|ref|reference|no|nr|number"
_TIME = "timestamp|ts|time|date|datetime|at"
_LABEL = r"label|target|outcome|y|actual|truth|class|\w*default\w*|fraud|bad|churn\w*|chargeback"

COLUMNS = (
    ColumnSpec("id", "id", "id", in_labels=True, synonyms=_ID),
    ColumnSpec("timestamp", "ts", "time", in_labels=True, synonyms=_TIME),
    ColumnSpec("score", "score", "score", synonyms=r"\w*score|prob\w*|pd|p|pred\w*|risk|y_?hat"),
    ColumnSpec("version", "version", "text", synonyms="^model_version$"),
    ColumnSpec("anchor", "anchor", "time"),
    ColumnSpec("amount", "amount", "amount", synonyms="amount|exposure"),
    ColumnSpec("served", "served", "score"),
    ColumnSpec("observable", "observable", "flag"),
    ColumnSpec("label", "label", "label", in_labels=True, synonyms=_LABEL),
    ColumnSpec("subject", "subject", "id"),
    ColumnSpec("sample_weight", "sample_weight", "weight"),
    ColumnSpec("trials", "trials", "count"),
    ColumnSpec("positives", "positives", "count", in_labels=True),
)
"""In the order of a staged table, where the segment columns follow as s0, s1 and so on.

A row's events are its `positives`, or else its label times its `trials`. Where a source has
`positives`, the staged label says whether there were any.
"""

NAMES = (
    *(c.name for c in COLUMNS if c.name != "anchor"),  # `maturity` names it
    "label_id",
    "label_timestamp",
)
"""The keys of the setting `columns`. `label_id` is the `id` of the table of labels."""


def columns_of(table: Table, segments: tuple[str, ...] = ()) -> list[ColumnSpec]:
    """The columns of a staged table, in order."""
    if table == "labels":
        return [column for column in COLUMNS if column.in_labels]
    return [*COLUMNS, *(ColumnSpec(name, f"s{i}", "text") for i, name in enumerate(segments))]
