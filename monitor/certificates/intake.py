"""Putting certificates into the ledger."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, func, select

from calwatch.certificates import blocks, versions
from calwatch.certificates.columns import CertificateColumns, ServingCalibrators
from calwatch.certificates.provenance import KnownCalibrators, Provenance
from calwatch.certificates.reading import read_file
from calwatch.certificates.records import Certificate, Metadata, Record, RefusedRecord
from calwatch.config import Model
from calwatch.core.times import Instant
from calwatch.engine.certificates.verdicts import STATUSES, Status, status_codes
from calwatch.store import Store
from calwatch.store.schema import certificate_originals, certificates

_SHOWN = 100
"""The refused records whose reasons are kept."""


@dataclass
class Added:
    """What became of the records that were sent to the ledger."""

    new: int = 0
    amended: int = 0
    """Already there, and now with other metadata."""
    repeated: int = 0
    refused: int = 0
    refusals: list[RefusedRecord] = field(default_factory=list)
    counts: Counter[Status] = field(default_factory=Counter)
    provenance: Counter[Provenance] = field(default_factory=Counter)
    """These two are of the new and the amended."""

    @property
    def by_status(self) -> dict[Status, int]:
        return {status: self.counts[status] for status in STATUSES}

    def to_dict(self) -> dict[str, object]:
        return {
            "added": self.new,
            "amended": self.amended,
            "repeated": self.repeated,
            "refused": self.refused,
            "refusals": list(map(asdict, self.refusals)),
            "counts": self.by_status,
            "provenance": dict(self.provenance),
        }


@dataclass(frozen=True)
class _Kept:
    """A certificate with its number in the ledger, and the time when it was added."""

    number: int
    added: int
    certificate: Certificate


def add_file(connection: Connection, model: Model, path: Path, now: Instant) -> Added:
    """Add a file of the config's `certificates` glob. An unreadable one is an InputError."""
    found = read_file(path, columns=columns_of(connection, model), reading=model.reading)
    return add(connection, model, found, now)


def columns_of(connection: Connection, model: Model) -> tuple[str, ...]:
    """The segment columns worth keeping beside a certificate."""
    calibrators = versions.in_force(connection, model).by_version.values()
    return tuple(
        sorted({*model.segment_columns, *(name for c in calibrators for name in c.offsets)})
    )


def add_by_block(store: Store, model: Model, records: Iterable[Record], now: Instant) -> Added:
    """As `add`, with a transaction for each block, so that no other writer waits for long."""
    added = Added()
    for batch in _batches(records):
        with store.write(model.name) as connection:
            _add_batch(connection, model, batch, now, added)
    return added


def add(connection: Connection, model: Model, records: Iterable[Record], now: Instant) -> Added:
    """Keep and judge each certificate. Sending one again changes only what is newly given."""
    added = Added()
    for batch in _batches(records):
        _add_batch(connection, model, batch, now, added)
    return added


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    stream = iter(records)
    return iter(lambda: list(islice(stream, blocks.SIZE)), [])


def _add_batch(
    connection: Connection, model: Model, batch: Sequence[Record], now: Instant, added: Added
) -> None:
    serving, makers = versions.in_force(connection, model), versions.makers(connection, model)
    current = versions.current(connection, model.name)
    refusals = [record for record in batch if isinstance(record, RefusedRecord)]
    added.refused += len(refusals)
    added.refusals += refusals[: _SHOWN - len(added.refusals)]
    sound = [record for record in batch if isinstance(record, Certificate)]
    new, amended = _new_and_amended(connection, model.name, sound, current, makers, now)
    added.new, added.amended = added.new + len(new), added.amended + len(amended)
    added.repeated += len(sound) - len(new) - len(amended)
    _write_rows(connection, model.name, new, amended)
    for block, members in groupby([*amended, *new], lambda kept: kept.number // blocks.SIZE):
        added.counts += _write_block(connection, model.name, block, list(members), serving, now)
    added.provenance.update(makers.provenance(kept.certificate) for kept in (*amended, *new))


def _new_and_amended(
    connection: Connection,
    model: str,
    arrivals: Sequence[Certificate],
    current: str | None,
    makers: KnownCalibrators,
    now: Instant,
) -> tuple[list[_Kept], list[_Kept]]:
    """The new and the amended, each in the order of their numbers."""
    known = _already_kept(connection, model, {arrival.digest for arrival in arrivals})
    last = select(func.max(certificates.c.number)).where(certificates.c.model == model)
    first = number = connection.scalar(select(func.coalesce(last.scalar_subquery() + 1, 0))) or 0
    touched: dict[int, _Kept] = {}
    for arrival in arrivals:
        # Two people with the same features can be given the very same certificate.
        twins, subject = known[arrival.digest], arrival.given.subject
        before = twins.get(subject) or twins.pop(None, None)
        if before is None and subject is None:
            before = next(iter(twins.values()), None)
        if before is None:
            given = arrival.given._replace(version=arrival.given.version or current)
            dated = arrival._replace(given=given, made_at=arrival.made_at or now)
            kept = touched[number] = _Kept(number, now, makers.completed(dated))
            number += 1
        else:
            given = _amended(before.certificate.given, arrival.given)
            after = makers.completed(before.certificate._replace(given=given))
            kept = replace(before, certificate=after)
            if kept != before:
                touched[kept.number] = kept
        twins[kept.certificate.given.subject] = kept
    ordered = [touched[number] for number in sorted(touched)]
    return [k for k in ordered if k.number >= first], [k for k in ordered if k.number < first]


def _amended(before: Metadata, arrival: Metadata) -> Metadata:
    # "" is a version too: that of a model which had none when the certificate came.
    version = before.version if arrival.version is None else arrival.version
    return arrival.over(before)._replace(version=version)


def _already_kept(
    connection: Connection, model: str, digests: set[str]
) -> defaultdict[str, dict[str | None, _Kept]]:
    known: defaultdict[str, dict[str | None, _Kept]] = defaultdict(dict)
    query = select(certificates).where(certificates.c.model == model)
    for row in connection.execute(query.where(certificates.c.digest.in_(sorted(digests)))):
        known[row.digest][row.subject] = _Kept(row.number, row.added, Certificate.loads(row.facts))
    return known


def _write_rows(connection: Connection, model: str, new: list[_Kept], amended: list[_Kept]) -> None:
    if amended:
        numbers = certificates.c.number.in_([kept.number for kept in amended])
        connection.execute(certificates.delete().where(certificates.c.model == model, numbers))
    rows = [
        (model, kept.number, c.digest, c.id, c.given.subject, kept.added, c.dumps())
        for kept in (*amended, *new)
        for c in [kept.certificate]
    ]
    _insert(connection, certificates, rows)
    originals = [(model, kept.number, _text(kept.certificate.original)) for kept in new]
    _insert(connection, certificate_originals, originals)


def _insert(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Through the driver, which is several times faster than binding each row in SQLAlchemy."""
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    names, marks = ", ".join(table.c.keys()), ", ".join([mark] * len(table.c))
    if rows:
        connection.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({marks})", [*rows])


def _text(original: Any) -> str:
    return original if isinstance(original, str) else json.dumps(original)


def _write_block(
    connection: Connection,
    model: str,
    block: int,
    kept: list[_Kept],
    serving: ServingCalibrators,
    now: Instant,
) -> Counter[Status]:
    places = np.array([one.number % blocks.SIZE for one in kept])
    arrivals = CertificateColumns.of([one.certificate for one in kept])
    columns = blocks.columns(connection, model, block).with_rows(places, arrivals)
    empty = blocks.BlockState(block, np.zeros(0, np.uint8), np.zeros(0, np.int64), serving.key)
    before = blocks.state(connection, model, block) or empty
    room = (0, len(columns) - len(before.reasons))
    state = replace(
        before, reasons=np.pad(before.reasons, room), expiries=np.pad(before.expiries, room)
    )
    state.expiries[places] = [one.certificate.expiry(now) for one in kept]
    judged = blocks.JudgedBlock(columns, serving)
    blocks.save(connection, model, state, columns)
    blocks.record(connection, model, state, np.isin(np.arange(len(columns)), places), judged, now)
    codes = status_codes(judged.verdicts.reason[places])
    return Counter(STATUSES[code] for code in codes.tolist())
