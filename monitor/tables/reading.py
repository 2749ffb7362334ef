"""What the user declares about how a table is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict

Table = Literal["predictions", "labels"]
ScoreScale = Literal["probability", "percent", "logit"]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]

COLUMNS: tuple[str, ...] = (
    "id",
    "timestamp",
    "score",
    "version",
    "amount",
    "served",
    "observable",
    "label",
)
COLUMNS += ("label_id", "label_timestamp")


@dataclass(frozen=True)
class Reading:
    columns: Mapping[str, str] = field(default_factory=dict)
    """calwatch's name for a column to the file's, where they differ. `label_id` and
    `label_timestamp` name the labels' own, where those differ from the predictions'."""
    segments: tuple[str, ...] = ()
    anchor: str | None = None
    """The date column that maturity counts from, if not the timestamp."""
    label_values: Mapping[str, int] = field(default_factory=dict)
    score_scale: ScoreScale = "probability"
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    """The zone of times that name none."""
    decimal: DecimalMark | None = None
    sheet: str | None = None
    encoding: str = "utf-8"


class ReadingOptions(TypedDict, total=False):
    """The part of a `Reading` that the Python API takes as keyword arguments."""

    columns: Mapping[str, str]
    label_values: Mapping[str, int]
    score_scale: ScoreScale
    date_order: DateOrder | None
    timezone: str
    decimal: DecimalMark | None
    sheet: str | None
    encoding: str
