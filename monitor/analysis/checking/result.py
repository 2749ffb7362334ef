"""What `check` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from calwatch.analysis.checking.coverage import RowCounts
from calwatch.analysis.checking.rows import JoinedOutcomes
from calwatch.analysis.checking.settings import AnalysisSettings
from calwatch.analysis.checking.verdict import Verdict
from calwatch.core.events import segment_dict
from calwatch.core.times import Period, iso
from calwatch.core.wording import segment_name
from calwatch.engine.measures import Figures
from calwatch.engine.measures.grades import Grade
from calwatch.engine.measures.shifts import Shift
from calwatch.engine.money import Effect
from calwatch.engine.outcomes import Segment

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Result:
    """The figures of one segment in one period."""

    segment: Segment
    period: int | None
    """The period's start, or None for the whole span."""
    figures: Figures
    region: Figures | None
    """The figures within the decision region, if there is one."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "segment": segment_dict(self.segment),
            "period": None if self.period is None else iso(self.period),
            **self.figures.to_dict(),
            "decision_region": self.region and self.region.to_dict(),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    name: str
    """The predictions' file name."""
    verdict: Verdict
    results: tuple[Result, ...]
    """The whole span first (all rows, then each segment), then the same by period."""
    shifts: tuple[Shift, ...]
    """The test of each part behind the verdict, all rows first."""
    coverage: RowCounts
    settings: AnalysisSettings
    period: Period | None
    rows: JoinedOutcomes = field(repr=False)
    """The rows that were measured."""
    unlabelled: JoinedOutcomes = field(repr=False)
    """The rows that are due, and have no label."""
    money: Mapping[str, Effect]
    """Under a money rule, what each change of the probabilities would do, by its name."""
    grades: tuple[Grade, ...]
    """The back-test of the masterscale, if there is one."""

    def __repr__(self) -> str:
        return str(self.verdict)

    @property
    def overall(self) -> Figures:
        return self.results[0].figures

    def unlabelled_by_bucket(self) -> list[int]:
        """How many unlabelled rows fall in each bucket of `overall`."""
        if not (buckets := self.overall.buckets):
            return []
        places = np.searchsorted([b.low for b in buckets[1:]], self.unlabelled.probability, "right")
        return [int(number) for number in np.bincount(places, minlength=len(buckets))]

    def to_dict(self) -> dict[str, Any]:
        """The document that `check --json` prints."""
        return self.summary() | {"results": [result.to_dict() for result in self.results]}

    def summary(self) -> dict[str, Any]:
        """All of `to_dict` but the results."""
        coverage = self.coverage.to_dict() | {"unlabelled_by_bucket": self.unlabelled_by_bucket()}
        calibrator = self.settings.calibrator
        return {
            "verdict": asdict(self.verdict),
            "coverage": coverage,
            "tolerance": self.settings.tolerance,
            "decision_region": self.settings.decision_region,
            "calibrator": calibrator and calibrator.fingerprint(),
            "money": [{"change": name, **effect.to_dict()} for name, effect in self.money.items()],
            "grades": [asdict(grade) for grade in self.grades],
        }

    def table(self, *, decision_region: bool = False) -> pd.DataFrame:
        """A row for each segment and period, of all their rows or those in the decision region."""
        found = self._figures(decision_region)
        return _frame([key | vars(figures) for key, figures in found]).drop(columns="buckets")

    def buckets(self, *, decision_region: bool = False) -> pd.DataFrame:
        """A row for each segment, period and quantile bucket."""
        return _frame(
            [
                key | {"bucket": number} | bucket._asdict()
                for key, figures in self._figures(decision_region)
                for number, bucket in enumerate(figures.buckets, 1)
            ]
        )

    def _figures(self, decision_region: bool) -> list[tuple[dict[str, Any], Figures]]:
        if decision_region and not self.settings.decision_region:
            raise ValueError("this check was made without a decision_region")
        return [
            (
                {"segment": segment_name(result.segment), "period": result.period},
                result.region if decision_region and result.region else result.figures,
            )
            for result in self.results
        ]


def _frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(records)
    if records:
        frame["period"] = pd.to_datetime(frame["period"].astype("Int64"), unit="us", utc=True)
        undefined = frame.columns[frame.isna().all()].drop("period", errors="ignore")
        frame = frame.astype(dict.fromkeys(undefined, float))
    return frame
