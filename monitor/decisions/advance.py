"""Bringing a stored model's decisions up to the present."""

from dataclasses import replace

from sqlalchemy import Connection

from calwatch.certificates import ledger
from calwatch.config import Config, Model
from calwatch.core.events import Event
from calwatch.decisions import stored
from calwatch.decisions.catch_up import catch_up
from calwatch.decisions.judge import Judge
from calwatch.decisions.start import drop_forbidden_offsets, take_configured
from calwatch.decisions.summary import recent_figures, summarise
from calwatch.engine.calibrator import Calibrator
from calwatch.store import models, rollups
from calwatch.store.models import Account

_BACKFILL = 1.1


def advance(
    connection: Connection, config: Config, model: Model, account: Account, now: int, live: bool
) -> list[Event]:
    """Close every period that has ended since the last cycle, and store what was decided."""
    if _backfilled(connection, account):
        account = replace(account, generation=account.generation + 1)
    dossier = stored.load(connection, model, account, now)
    judge = Judge(dossier, rollups.history(connection, model), now, live)
    if account.settings != model.digest:
        take_configured(dossier, now)
        drop_forbidden_offsets(dossier, now)
    last, wake_at = _last_closed(model, account, now, model.patience if live else 0)
    for track in dossier.tracks.values():
        # A clock that was wrongly ahead must not leave the model unwatched until that date.
        if track.closed > model.period.containing(now):
            track.closed = min(track.last, last)
    if any(track.evidence_to is not None for track in dossier.tracks.values()):
        for period in judge.pending(last):
            judge.close(period)
    else:
        catch_up(judge, judge.pending(last), stored.former_tracks(connection, account), now)
        stored.drop_former_tracks(connection, account)
    if not dossier.entries:
        dossier.begin("", Calibrator(), now)
    record(connection, judge, config, now, wake_at)
    models.update(
        connection,
        model.name,
        generation=account.generation,
        settings=model.digest,
        judged_at=now,
        closed=last,
        weight=rollups.weight(connection, model.name, last),
    )
    return dossier.events


def record(
    connection: Connection, judge: Judge, config: Config, now: int, wake_at: int | None
) -> None:
    """Store a judge's dossier, with the summary that `status`, the pages and the metrics show."""
    dossier = judge.dossier
    stored.save(connection, dossier, config.alerts, now)
    models.update(
        connection,
        dossier.model.name,
        version=dossier.version,
        summary=summarise(judge).to_dict(),
        figures=recent_figures(judge),
        wake_at=wake_at,
    )
    ledger.refresh(connection, dossier.model.name, now)


def _backfilled(connection: Connection, account: Account) -> bool:
    """Whether so much has come for closed periods that the history must be met anew."""
    if account.closed is None:
        return False
    return rollups.weight(connection, account.name, account.closed) > _BACKFILL * account.weight


def _last_closed(model: Model, account: Account, now: int, patience: int) -> tuple[int, int]:
    """The latest period that can be closed, and the time at which that next changes by itself.

    A period's labels are often delivered some hours after its end. So it is closed once the
    label feed has come to its last tenth, or else when patience runs out. A cycle at a given time
    has none: like a replay, it takes the files to be complete up to then.
    """
    period = model.period
    ended = period.containing(now) - 1
    reached = max((account.labels_to or 0) + period.length // 10, now - patience)
    last = min(ended, period.containing(reached) - 1)
    return last, period.end(last + 1) + (patience if last < ended else 0)
