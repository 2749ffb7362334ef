"""What the user declares about how a table is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Table = Literal["predictions", "labels"]
ScoreScale = Literal["probability", "percent", "logit"]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]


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
