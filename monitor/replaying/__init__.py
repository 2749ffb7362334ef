"""What the monitor would have done over a history. It touches no store and sends nothing."""

from calwatch.replaying.results import ModelReplay, Replay
from calwatch.replaying.run import replay, replay_config

__all__ = ["ModelReplay", "Replay", "replay", "replay_config"]
