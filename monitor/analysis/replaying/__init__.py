"""What the monitor would have done over a history. It touches no store and sends nothing."""

from calwatch.analysis.replaying.results import ModelReplay, Replay
from calwatch.analysis.replaying.run import replay, replay_config

__all__ = ["ModelReplay", "Replay", "replay", "replay_config"]
