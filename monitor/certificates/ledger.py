"""The stored certificates of a model, and what a calibrator does to them.

Each is judged by the calibrator of its own model version, for as long as that version serves.
Each function takes an open connection, so that a promotion and its verdicts are one transaction.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection

from calwatch.certificates import blocks, standards
from calwatch.certificates.blocks import Judging, State
from calwatch.certificates.book import Standard
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.certificates.verdicts import (
    STATUSES,
    Codes,
    Kind,
    Status,
    headroom,
    status_codes,
)
from calwatch.engine.logodds import Floats


@dataclass(frozen=True)
class Impact:
    """What a calibrator does to the live certificates."""

    counts: Mapping[Status, int]
    newly: Mapping[Status, int]
    """Of those, how many had another status before."""
    standing: int
    """The plans that were valid or at risk before."""

    @property
    def live(self) -> int:
        return sum(self.counts.values())

    @property
    def invalidated(self) -> int:
        return self.newly["invalid"]

    @property
    def share_invalidated(self) -> float:
        """Of the standing plans; old and broken ones do not water it down."""
        return self.invalidated / max(self.standing, self.invalidated, 1)

    def to_dict(self) -> dict[str, Any]:
        return {
            "live": self.live,
            **{str(status): count for status, count in self.counts.items()},
            "invalidated": self.invalidated,
            "share_invalidated": self.share_invalidated,
            "newly": dict(self.newly),
        }


def impact(
    connection: Connection, model: str, version: str, calibrator: Calibrator, now: int
) -> Impact:
    """What `recheck` would find. Nothing is written."""
    standard = standards.after_change(connection, model, version, calibrator)
    return sweep(connection, model, standard, now, only=version)


def recheck(
    connection: Connection, model: str, version: str, calibrator: Calibrator, now: int
) -> Impact:
    """Judge a version's live certificates under its new calibrator, and keep each change."""
    standard = standards.after_change(connection, model, version, calibrator)
    return sweep(connection, model, standard, now, only=version, keep=True)


def refresh(connection: Connection, model: str, now: int) -> None:
    """Catch up with the registry and the tracks, after a version has begun or been retired."""
    if not (judged_by := blocks.standards(connection, model, now)):
        return
    standards.settle_presumed(connection, model)
    standard = standards.registered(connection, model)
    if standard and judged_by != {standard.key}:
        sweep(connection, model, standard, now, keep=True)


def counts(connection: Connection, model: str, now: int) -> dict[Status, int]:
    """The live certificates by their standing verdict."""
    found = [state.reasons[state.live(now)] for state in blocks.states(connection, model, now)]
    return tally(np.concatenate([np.zeros(0, np.uint8), *found]))


def headrooms(connection: Connection, model: str, now: int) -> Floats:
    """The finite headroom, in log-odds, of each live plan that can be judged."""
    found = [np.zeros(0)]
    standard = standards.registered(connection, model) or Standard.only(Calibrator())
    for state, judging in judged(connection, model, standard, now):
        terms = judging.book.terms
        room = headroom(judging.verdicts.probability, terms.lo, terms.hi)
        found.append(room[state.live(now) & np.isfinite(room)])
    return np.concatenate(found)


def judged(
    connection: Connection, model: str, standard: Standard, now: int
) -> Iterator[tuple[State, Judging]]:
    """Each block that has a live certificate, as it stands and as it is judged afresh."""
    for state in blocks.states(connection, model, now):
        yield state, Judging(blocks.book(connection, model, state.block), standard)


def tally(reasons: Codes) -> dict[Status, int]:
    found = np.bincount(status_codes(reasons), minlength=len(STATUSES))
    return dict(zip(STATUSES, found.tolist(), strict=True))


def sweep(
    connection: Connection,
    model: str,
    standard: Standard,
    now: int,
    only: str | None = None,
    keep: bool = False,
) -> Impact:
    """Judge the live certificates or, leaving the others as they stand, those of one version."""
    everything = only is None or list(standard.calibrators) == [only]
    after, moved, standing = [np.zeros(0, np.uint8)], [np.zeros(0, np.uint8)], 0
    for state, judging in judged(connection, model, standard, now):
        live, before = state.live(now), status_codes(state.reasons)
        concerned = live
        if not everything:
            concerned = live & dict(judging.book.versions(standard)).get(only, False)
        reasons = np.where(concerned, judging.verdicts.reason, state.reasons)
        after.append(reasons[live])
        moved.append(reasons[status_codes(reasons) != before])
        held = (before <= STATUSES.index("at_risk")) & (judging.book.terms.kind != Kind.INFEASIBLE)
        standing += int(np.count_nonzero(concerned & held))
        if keep:
            blocks.record(connection, model, state, reasons != state.reasons, judging, now)
    if keep and everything:
        blocks.mark(connection, model, standard, now)
    return Impact(tally(np.concatenate(after)), tally(np.concatenate(moved)), standing)
