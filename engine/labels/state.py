"""What the review of one model version's labels carries from one period to the next."""

from dataclasses import dataclass, field, replace
from typing import Self

from calwatch.engine.labels.deliveries import Deliveries
from calwatch.engine.labels.flow import Flow
from calwatch.engine.labels.predictions import PredictionChecks
from calwatch.engine.labels.readiness import Readiness
from calwatch.engine.labels.unit import Unit
from calwatch.engine.outcomes import Outcomes
from calwatch.engine.periods import PeriodNumber


@dataclass(frozen=True)
class LabelState:
    period: PeriodNumber | None = None
    """The latest that has been reviewed."""
    deliveries: Deliveries = field(default_factory=Deliveries)
    flow: Flow = field(default_factory=Flow)
    readiness: Readiness = field(default_factory=Readiness)
    predictions: PredictionChecks = field(default_factory=PredictionChecks)
    accepting: bool = False
    """Whether the next review is to take the present flow of labels for the usual one."""
    trusted_through: PeriodNumber | None = None
    """The latest period whose labels have all arrived, if rows that are not yet due may use them.

    None during an outage, a doubt about the flow or a fault of the labels, until the maturity has
    proved long enough, and where too few rows get a label.
    """
    sound_from: PeriodNumber | None = None
    """From this period on, no outage or bulk withdrawal has touched the predictions' labels."""
    usual_coverage: float = 1.0
    """The share of due rows whose outcome is usually known. 1 where silence is a negative."""
    unit: Unit = field(default_factory=Unit)

    @property
    def stamped(self) -> bool:
        """Whether labels come with the time at which they became known."""
        return self.flow.stamped

    @property
    def feed_failing(self) -> bool:
        return bool(self.flow.outage or self.readiness.coverage.failing)

    @property
    def holds_repairs(self) -> bool:
        return self.feed_failing or self.readiness.faulty

    def distrusts(self, period: PeriodNumber) -> bool:
        """Whether the labels of a due period are unfit to be evidence."""
        spans = self.flow.gaps.spoilt + self.readiness.distrusted
        return any(first <= period <= last for first, last in spans)

    def sifted(self, rows: Outcomes, period: PeriodNumber) -> Outcomes:
        """A due period's rows, without those whose scores were stuck."""
        return self.predictions.stuck.without(rows, period)

    def accepted(self) -> Self:
        """The state once a person has said that the labels are right to have become fewer."""
        return replace(self, accepting=True) if self.feed_failing else self
