"""What the user declares about how a table is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from calwatch.tables.columns import Table as Table

ScoreScale = Literal["probability", "percent", "logit"]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    """calwatch's name for a column to the file's, where they differ. `label_id` and
    `label_timestamp` name the labels' own, where those differ from the predictions'. An empty name
    says that the file has no such column."""
    segments: tuple[str, ...] = ()
    anchor: str | None = None
    """The date column that maturity counts from, if not the timestamp."""
    label_values: Mapping[str, int | None] = field(default_factory=dict)
    """The class that each word stands for; None for a word that means "not known"."""
    score_scale: ScoreScale = "probability"
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    """The zone of times that name none."""
    decimal: DecimalMark | None = None
    sheet: str | None = None
    encoding: str = "utf-8"
    priced: bool = field(default=True, repr=False)
    """Whether amounts are used. If not, one that cannot be read is missing, and spoils nothing."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", column_names(self.columns))
        object.__setattr__(self, "label_values", label_words(self.label_values))


def column_names(columns: Mapping[str, object]) -> dict[str, str]:
    """A frame's columns may be named by numbers. None, like "", is no column."""
    return {ours: "" if theirs is None else str(theirs) for ours, theirs in columns.items()}


def label_words(values: Mapping[Any, Any]) -> dict[str, int | None]:
    """Python may give numbers for words, and TOML has "" for None."""
    return {str(word): None if value == "" else value for word, value in values.items()}


class ReadingOptions(TypedDict, total=False):
    """The part of a `Reading` that the Python API takes as keyword arguments."""

    columns: Mapping[str, str]
    label_values: Mapping[str, int | None]
    score_scale: ScoreScale
    date_order: DateOrder | None
    timezone: str
    decimal: DecimalMark | None
    sheet: str | None
    encoding: str
