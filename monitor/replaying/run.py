"""Walking a history period by period, through the daemon's own decisions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from calwatch import config as configuration
from calwatch.config import Config, Model
from calwatch.engine.calibrator import Calibrator
from calwatch.errors import InputError
from calwatch.files import Source, workspace
from calwatch.files.reading import Table
from calwatch.files.sql import first_row
from calwatch.ingest.delta import delta
from calwatch.ingest.intake import Intake
from calwatch.judging.dossier import Dossier
from calwatch.judging.judge import Judge
from calwatch.judging.start import take_configured
from calwatch.replaying.results import ModelReplay, Replay
from calwatch.replaying.scoring import score_rows
from calwatch.rollups.history import History
from calwatch.sources import deliveries

Progress = Callable[[int, int], None]


def replay(
    predictions: Source | str,
    labels: Source | str | None = None,
    *,
    calibrator: Calibrator | str | Path | None = None,
    **settings: Any,
) -> Replay:
    """Replay one model from frames or files.

    `settings` are the keys of a [models.NAME] section, of which `maturity` is required:

        replay(predictions, labels, maturity="30d", segments=["channel"]).events
    """
    if isinstance(calibrator, str | Path):
        settings["calibrator"] = calibrator
    model = configuration.parse({"models": {"model": settings}}).model(None)
    given: dict[Table, Source | str | None] = {"predictions": predictions, "labels": labels}
    sources = [
        (table, Path(rows), str(rows)) if isinstance(rows, str | Path) else (table, rows, table)
        for table, rows in given.items()
        if rows is not None
    ]
    dossier = Dossier(model)
    if isinstance(calibrator, Calibrator):
        dossier.begin("", calibrator, 0)
    return Replay((_replay(dossier, sources, None),))


def replay_config(
    config: Config, models: Iterable[Model] | None = None, progress: Progress | None = None
) -> Replay:
    """Replay a config's models, from their own sources."""
    replays = []
    for model in config.models.values() if models is None else models:
        sources = ((d.table, d.rows, d.name) for d in deliveries(model, {}))
        replays.append(_replay(Dossier(model), sources, progress))
    return Replay(tuple(replays))


def _replay(
    dossier: Dossier, sources: Iterable[tuple[Table, Source, str]], progress: Progress | None
) -> ModelReplay:
    model = dossier.model
    take_configured(dossier, 0)
    with workspace() as db:
        intake = Intake(db, model)
        for table, rows, name in sources:
            intake.add(table, rows, name)
        intake.merge()
        history = History.in_memory(model, delta(intake, {}, {"merged": 1})[1])
        if not history.periods("scores"):
            raise InputError(
                f"models.{model.name}: there are no predictions to replay; check that"
                " `predictions` matches a file, relative to the config"
            )
        judge = Judge(dossier, history)
        periods = judge.pending(max([*history.periods("scores"), *history.periods("arrivals")]))
        for done, period in enumerate(periods, 1):
            judge.close(period)
            if progress:
                progress(done, len(periods))
        (set_aside,) = first_row(db, "SELECT count(*) FROM refused")
        scored = score_rows(intake, dossier, until=model.period.end(periods[-1]))
    return ModelReplay(judge, scored, set_aside)
