"""Finding lasting miscalibration, naming its cause and repairing it. See docs/method.md."""

from calwatch.engine.drift.decide import decide
from calwatch.engine.drift.findings import Decision
from calwatch.engine.drift.policy import FixedLimits, Policy
from calwatch.engine.drift.state import DriftState
from calwatch.engine.drift.trial import Proposal
from calwatch.engine.drift.update import update

__all__ = ["Decision", "DriftState", "FixedLimits", "Policy", "Proposal", "decide", "update"]
