"""Writing an intake to the store: rows, roll-ups and counts, in the caller's transaction."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import sub

from sqlalchemy import Connection

from calwatch.ingest.delta import delta, shelve
from calwatch.ingest.intake import Intake
from calwatch.ingest.retired import drop_retired
from calwatch.ingest.slices import slices
from calwatch.rollups.pieces import Piece
from calwatch.store import bulk, models, rollups, set_aside
from calwatch.store.models import Account
from calwatch.tables.sql import first_row, literal

_CHANGE = {"merged": 1, "stored": -1}
_PIECES_AHEAD = 16
_CORRECTIONS = "SELECT count(*) FROM stored s JOIN merged m USING (id) WHERE s.label <> m.label"


@dataclass(frozen=True)
class Receipt:
    """What an intake added. Rows that were already stored are not counted."""

    predictions: int
    labels: int
    corrections: int
    set_aside: int


def keep(
    connection: Connection, intake: Intake, account: Account, now: int, again: bool = False
) -> Receipt:
    """`again` is for rows that were set aside: those that are still bad are on the list already."""
    before, corrections = account, 0
    for more in slices(intake):
        drop_retired(connection, intake, before)
        _merge(connection, intake, before)
        # The workspace sums up while the store writes: neither holds the GIL for long.
        with ThreadPoolExecutor(1) as beside:
            summing = beside.submit(_sum_up, intake, account, more)
            _write(connection, intake, before)
        account, corrected, pieces = summing.result()
        corrections += corrected
    rollups.add_delta(connection, account.name, pieces)
    batches = () if again else intake.set_aside(bulk.BATCH // 10)
    refused = sum(set_aside.add(connection, account.name, rows, now) for rows in batches)
    models.update(
        connection,
        account.name,
        vocabulary=account.vocabulary,
        predictions=account.predictions,
        labels=account.labels,
        unmatched=account.unmatched,
        set_aside=account.set_aside + refused,
        labels_to=account.labels_to,
        wake_at=None,
    )
    added = account.predictions - before.predictions, account.labels - before.labels
    return Receipt(*added, corrections, refused)


def _merge(connection: Connection, intake: Intake, account: Account) -> None:
    if account.predictions or account.labels:
        for ids in intake.ids(bulk.BATCH):
            intake.recall(bulk.fetch(connection, account.number, ids))
    intake.merge()


def _write(connection: Connection, intake: Intake, account: Account) -> None:
    for rows in intake.stream(_as_stored(intake), bulk.BATCH):
        bulk.put(connection, account.number, rows)


def _sum_up(intake: Intake, account: Account, more: bool) -> tuple[Account, int, Iterator[Piece]]:
    """A slice's counts and corrected labels. The last slice brings the roll-ups of them all."""
    account, corrected = _counted(account, intake), first_row(intake.db, _CORRECTIONS)[0]
    if more:
        shelve(intake, _CHANGE)
        return account, corrected, iter(())
    vocabulary, pieces = delta(intake, account.vocabulary, _CHANGE)
    ready = list(islice(pieces, _PIECES_AHEAD))
    return replace(account, vocabulary=vocabulary), corrected, chain(ready, pieces)


def _counted(account: Account, intake: Intake) -> Account:
    predictions, labels, unmatched = map(sub, intake.counts("merged"), intake.counts("stored"))
    latest = f"max(coalesce(labelled_at, coalesce(anchor, ts) + {intake.layout.maturity}))"
    query = f"SELECT {latest} FROM merged WHERE score NOT NULL AND label NOT NULL"
    return replace(
        account,
        predictions=account.predictions + predictions,
        labels=account.labels + labels,
        unmatched=account.unmatched + unmatched,
        labels_to=max(first_row(intake.db, query)[0] or 0, account.labels_to or 0) or None,
    )


def _as_stored(intake: Intake) -> str:
    """The merged rows in the store's columns, sorted so that they fill its index in order."""
    named = zip(intake.layout.segments, intake.layout.cell, strict=True)
    cell = f"json_object({', '.join(f'{literal(name)}, {key}' for name, key in named)})"
    # Patching keeps the values of columns that are not watched at present.
    segments = f"""CASE WHEN segments NOT NULL THEN json_merge_patch(segments, {cell})
        WHEN score NOT NULL AND {len(intake.layout.cell)} > 0 THEN {cell} END"""
    return f"""
        SELECT id, ts, score, nullif(version, '') AS version, ({segments})::VARCHAR AS segments,
            anchor, amount, served, CASE WHEN NOT observable THEN 1 END AS blocked,
            label, labelled_at, to_json(earlier)::VARCHAR AS earlier, was_stored
        FROM merged ORDER BY id"""
