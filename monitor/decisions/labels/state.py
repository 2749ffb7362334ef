"""All that is known about one model version's labels."""

from dataclasses import dataclass

from calwatch.decisions.labels.flow import Flow
from calwatch.decisions.labels.predictions import Predictions
from calwatch.decisions.labels.pulse import Pulse
from calwatch.decisions.labels.release import Release


@dataclass(frozen=True)
class State:
    period: int
    """The latest that has been reviewed."""
    pulse: Pulse
    flow: Flow
    release: Release
    predictions: Predictions
