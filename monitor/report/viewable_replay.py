"""`calwatch.replay`. It loads the whole monitor, which `check` and `gate` do without."""

from typing import Any

from calwatch.analysis import replaying
from calwatch.report.viewable import Viewable
from calwatch.tables import Source


class ViewableReplay(replaying.Replay, Viewable):
    pass


def replay(predictions: Source, labels: Source | None = None, **settings: Any) -> ViewableReplay:
    """Show what the monitor would have done over one model's history, from frames or files.

    `settings` are the keys of a [models.NAME] section, of which `maturity` is required:

        replay(predictions, labels, maturity="30d", segments=["channel"]).events
    """
    return ViewableReplay(replaying.replay(predictions, labels, **settings).models)
