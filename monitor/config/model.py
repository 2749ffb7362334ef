"""A [models.NAME] section."""

import hashlib
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PlainValidator, field_validator, model_validator

from calwatch.config.sources import Database, Glob, Source, WarehouseMode, check_sources
from calwatch.config.values import Duration, Instant, LocalPath, Section, Share, Texts
from calwatch.core.times import DAY, HOUR, Period, instant
from calwatch.tables.columns import NAMES
from calwatch.tables.reading import DateOrder, Reading, ScoreScale, column_names, label_words

if TYPE_CHECKING:
    from calwatch.calibrators import Versioned

ColumnName = Literal[*NAMES]  # type: ignore[valid-type]


class Maturity(Section):
    """A prediction is due `plus` after its timestamp, or after the date in `column`."""

    column: str | None = None
    plus: Duration = 0

    @model_validator(mode="before")
    @classmethod
    def _plain_duration(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"plus": value}


class Exclusion(Section):
    """Predictions made in this span are no evidence."""

    start: Instant = Field(alias="from")
    end: int = Field(alias="to")
    reason: str = ""

    @field_validator("end", mode="plain")
    @classmethod
    def _through_a_whole_day(cls, value: str | date) -> int:
        return instant(value) + (DAY if len(str(value)) == len("2026-01-31") else 0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end <= self.start:
            raise ValueError("`to` must come after `from`")
        return self


class Limits(Section):
    ece: Share | None = None
    base_rate_gap: Share | None = None
    min_rows: int = Field(1000, ge=1)


class Money(Section):
    """Act when probability * amount > cost, or when probability > threshold."""

    threshold: float | None = Field(None, gt=0, lt=1)
    cost: float | None = Field(None, gt=0)
    amount: float | None = Field(None, gt=0)
    """Without it, each prediction's own amount."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.threshold is None) == (self.cost is None):
            raise ValueError("give either `threshold` or `cost`")
        if self.cost and self.amount and self.cost >= self.amount:
            raise ValueError("`cost` must be below `amount`, or no probability would act")
        return self


class Model(Section):
    name: str

    predictions: Source | None = None
    labels: Source | None = None
    warehouse: WarehouseMode = None
    retention: Duration | None = None
    columns: dict[ColumnName, str] = {}
    label_values: dict[str, Literal[0, 1] | None] = {}
    score_scale: ScoreScale = "probability"
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str = "utf-8"

    maturity: Maturity
    unlabelled: Literal["unknown", "negative"] = "unknown"
    period: Annotated[Period, PlainValidator(Period.parse)] = Period(DAY)
    settle: Duration | None = None
    segments: tuple[Texts, ...] = ()
    exclude: tuple[Exclusion, ...] = ()
    champion: str | None = None
    """The version in service, where its share of the predictions does not show it."""

    tolerance: float = Field(0.1, ge=0, le=2)
    false_alarms: float = Field(0.05, gt=0, lt=1)
    decision_region: tuple[Share, Share] | None = None
    limits: Limits | None = None
    money: Money | None = None
    masterscale: dict[str, Share] = {}
    """Each grade's upper bound."""

    repair: Literal["auto", "approve", "off"] = "auto"
    repair_segments: Texts = ()
    max_shift: float | None = Field(None, gt=0)
    calibrator: LocalPath | None = None
    publish: LocalPath | None = None

    certificates: Glob | None = None
    max_invalidated: Share | None = None

    @field_validator("columns", mode="before")
    @classmethod
    def _named_by_text(cls, columns: object) -> object:
        return column_names(columns) if isinstance(columns, dict) else columns

    @field_validator("label_values", mode="before")
    @classmethod
    def _keyed_by_text(cls, values: object) -> object:
        return label_words(values) if isinstance(values, dict) else values

    @field_validator("decision_region")
    @classmethod
    def _rising(cls, region: tuple[float, float] | None) -> tuple[float, float] | None:
        if region and region[0] >= region[1]:
            raise ValueError("the lower bound must come first, as in [0.01, 0.10]")
        return region

    @field_validator("segments")
    @classmethod
    def _distinct(cls, segments: tuple[tuple[str, ...], ...]) -> tuple[tuple[str, ...], ...]:
        if not all(segments):
            raise ValueError("a crossing needs at least one column")
        return tuple(dict.fromkeys(tuple(dict.fromkeys(columns)) for columns in segments))

    @field_validator("masterscale")
    @classmethod
    def _distinct_grades(cls, bounds: dict[str, float]) -> dict[str, float]:
        if len({0, *bounds.values()}) <= len(bounds):
            raise ValueError("each grade needs an upper bound of its own, above 0")
        return bounds

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f'{name!r} is not a time zone such as "Europe/Berlin"') from None

    @model_validator(mode="after")
    def _sources_fit(self) -> Self:
        check_sources(
            self.predictions, self.labels, self.warehouse, self.retention, self.maturity.plus
        )
        return self

    @property
    def has_tables(self) -> bool:
        return type(self.predictions) is Database or type(self.labels) is Database

    @cached_property
    def segment_columns(self) -> tuple[str, ...]:
        """Every column that is watched or repaired."""
        watched = (column for columns in self.segments for column in columns)
        return tuple(sorted({*watched, *self.repair_segments}))

    @cached_property
    def reading(self) -> Reading:
        return Reading(
            columns={str(ours): theirs for ours, theirs in self.columns.items()},
            segments=self.segment_columns,
            anchor=self.maturity.column,
            label_values=self.label_values,
            score_scale=self.score_scale,
            date_order=self.date_order,
            timezone=self.timezone,
            decimal=self.decimal,
            sheet=self.sheet,
            encoding=self.encoding,
            priced=self.money is not None,
        )

    @cached_property
    def digest(self) -> str:
        """Changes whenever a setting does."""
        settings = [getattr(self, key) for key in type(self).model_fields]
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    def starting_calibrator(self) -> "Versioned":
        """probcal's files do not name their segment column, so a lone `repair_segments` does."""
        from calwatch.calibrators import Calibrator, Versioned, read

        if self.calibrator is None:
            return Versioned(Calibrator())
        column = self.repair_segments[0] if len(self.repair_segments) == 1 else None
        return read(self.calibrator, segment_column=column)

    @property
    def patience(self) -> int:
        """How long after a period's end its labels may still be on their way."""
        if self.settle is not None:
            return self.settle
        return min(self.period.length * 5 // 4, 30 * HOUR)
