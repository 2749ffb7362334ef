"""Finding lasting miscalibration, naming its cause and repairing it. See docs/method.md."""

from calwatch.engine.drift.decide import decide
from calwatch.engine.drift.policy import Limits, Policy
from calwatch.engine.drift.trial import Proposal
from calwatch.engine.drift.update import update
from calwatch.engine.drift.watch import (
    Decision,
    Standing,
    Watch,
    adopt,
    inherit,
    promote,
    standing,
    start,
)

__all__ = [
    "Decision",
    "Limits",
    "Policy",
    "Proposal",
    "Standing",
    "Watch",
    "adopt",
    "decide",
    "inherit",
    "promote",
    "standing",
    "start",
    "update",
]
