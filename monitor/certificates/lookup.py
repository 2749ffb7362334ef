"""Finding stored certificates: by their verdict, or by whom they were given to."""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass

import numpy as np
from sqlalchemy import Connection, select, union

from calwatch.certificates import blocks, ledger, versions
from calwatch.certificates.checking import CheckedCertificate, Checker, Masterscale, finite
from calwatch.certificates.columns import ServingCalibrators
from calwatch.certificates.records import UNSTORABLE, Certificate
from calwatch.config import Model
from calwatch.core.times import Instant, iso
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.certificates.verdicts import STATUSES, Reason, Status, headroom, status_codes
from calwatch.store.schema import certificate_originals, certificates


@dataclass(frozen=True)
class VerdictChange:
    """A verdict that a certificate was given."""

    time: Instant
    calibrator: str | None
    """The fingerprint of the one that gave it."""
    status: Status
    reason: str
    probability: float | None
    headroom_logit: float | None
    grade: str | None


@dataclass(frozen=True)
class StoredCertificate:
    checked: CheckedCertificate
    """Under the calibrator in force, even if it has expired."""
    live: bool
    history: tuple[VerdictChange, ...]
    original: str

    def to_dict(self) -> dict[str, object]:
        return self.checked.to_dict() | {
            "live": self.live,
            "history": [asdict(change) | {"time": iso(change.time)} for change in self.history],
            # Python writes NaN and Infinity bare, which strict JSON does not allow.
            "original": json.loads(self.original, parse_constant=str, parse_float=_number),
        }


def checker(
    connection: Connection,
    model: Model,
    serving: ServingCalibrators | None = None,
    *makers: Calibrator,
) -> Checker:
    """By default under the calibrators in force."""
    serving = serving or versions.in_force(connection, model)
    scale = Masterscale.of_upper_bounds(model.masterscale)
    return Checker(
        serving,
        versions.makers(connection, model, *serving.by_version.values(), *makers),
        scale if scale.bands else Masterscale(tuple(blocks.bands(connection, model.name))),
    )


def live(
    connection: Connection,
    model: str,
    serving: ServingCalibrators,
    now: Instant,
    statuses: Collection[str] = STATUSES,
) -> Iterator[Certificate]:
    """The live certificates that have these statuses under these calibrators, oldest first."""
    wanted = [STATUSES.index(status) for status in statuses]
    for state, judged in ledger.judged_blocks(connection, model, serving, now):
        chosen = state.live(now) & np.isin(status_codes(judged.verdicts.reason), wanted)
        if not chosen.any():
            continue
        first = state.block * blocks.SIZE
        query = select(certificates.c.facts).where(
            certificates.c.model == model,
            certificates.c.number.between(first, first + len(chosen) - 1),
        )
        facts = connection.scalars(query.order_by(certificates.c.number)).all()
        yield from (Certificate.loads(facts[place]) for place in np.flatnonzero(chosen).tolist())


def find(connection: Connection, model: Model, name: str, now: Instant) -> list[StoredCertificate]:
    """The certificates with this subject or id, expired ones too, each with its history."""
    if UNSTORABLE.search(name):
        return []
    originals = certificate_originals
    mine = (
        select(certificates.c.number, certificates.c.facts, originals.c.original)
        .where(certificates.c.model == model.name, originals.c.model == model.name)
        .where(originals.c.number == certificates.c.number)
    )
    query = union(mine.where(certificates.c.subject == name), mine.where(certificates.c.id == name))
    if not (rows := sorted(connection.execute(query), key=lambda row: row.number)):
        return []
    judge = checker(connection, model)
    return [
        StoredCertificate(
            checked,
            checked.certificate.expiry(now) > now,
            tuple(_history(connection, model.name, row.number, checked.certificate, judge)),
            row.original,
        )
        for row, checked in zip(
            rows, judge.check(Certificate.loads(row.facts) for row in rows), strict=True
        )
    ]


def _history(
    connection: Connection, model: str, number: int, certificate: Certificate, judge: Checker
) -> Iterator[VerdictChange]:
    block, place = divmod(number, blocks.SIZE)
    lo, hi = np.array([certificate.target or (0.0, 1.0)]).T
    for time, fingerprint, changes in blocks.changes(connection, model, block):
        for _, code, q in changes[changes["place"] == place].tolist():
            reason, room = Reason(code), headroom(np.array([q]), lo, hi).item()
            words, grade = (
                judge.explain(certificate, reason, q),
                judge.masterscale.grade(certificate, q),
            )
            yield VerdictChange(
                time, fingerprint, reason.status, words, finite(q), finite(room), grade
            )


def _number(text: str) -> float | str:
    return text if finite(float(text)) is None else float(text)
