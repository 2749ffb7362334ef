"""What a period's decision found. The monitor puts it into words."""

from dataclasses import dataclass

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift.incidents import Incident
from calwatch.engine.drift.limits import LimitReading
from calwatch.engine.drift.measurement import Measurement
from calwatch.engine.drift.selection import Challenger, NoFit
from calwatch.engine.drift.state import DriftState
from calwatch.engine.drift.trial import TrialRecord


@dataclass(frozen=True)
class Alarm:
    """An incident has opened."""

    incident: Incident
    measured: Measurement | LimitReading


@dataclass(frozen=True)
class Resolution:
    incident: Incident
    recovered: bool
    """If not, it ended because its segment is no longer watched."""


@dataclass(frozen=True)
class LeftAlone:
    """No repair is tried, since probabilities may not differ by the incident's segment."""

    incident: Incident


@dataclass(frozen=True)
class Unrepaired:
    """A trial has gone on for long without a winner."""

    best: Challenger | NoFit
    record: TrialRecord


@dataclass(frozen=True)
class EarlierWon:
    """An earlier calibrator has beaten the one in force."""

    calibrator: Calibrator
    record: TrialRecord


@dataclass(frozen=True)
class StopLoss:
    """The repairs have done harm, so the calibrator from before them should return."""

    calibrator: Calibrator
    excess_loss: float
    share_of_recent_loss: float


DriftFinding = Alarm | Resolution | LeftAlone | Unrepaired


@dataclass(frozen=True)
class Decision:
    state: DriftState
    findings: tuple[DriftFinding, ...] = ()
    rollback: EarlierWon | StopLoss | None = None
    """A request: the monitor may be paused. It answers with `DriftState.repaired`."""
