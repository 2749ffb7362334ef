"""What the user declares about how a table is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ScoreScale = Literal["probability", "percent", "logit"]
DateOrder = Literal["dmy", "mdy"]
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class Reading:
    """The store keeps a digest of its repr, so a change to that makes every file new."""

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
