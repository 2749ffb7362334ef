"""All that is known about one model version's labels."""

from dataclasses import dataclass

from calwatch.judging.labels.flow import Flow
from calwatch.judging.labels.predictions import Predictions
from calwatch.judging.labels.pulse import Pulse
from calwatch.judging.labels.release import Release


@dataclass(frozen=True)
class State:
    period: int
    """The latest that has been reviewed."""
    pulse: Pulse
    flow: Flow
    release: Release
    predictions: Predictions
