"""How much buffer new plans should carry, from how the calibrator has moved."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice, product
from typing import Any, Self

import numpy as np
from sqlalchemy import Connection

from calwatch.certificates import blocks, versions
from calwatch.certificates.checking import finite
from calwatch.certificates.records import Interval
from calwatch.config import Model
from calwatch.core.times import DAY, Instant, iso, spell
from calwatch.engine.certificates.advice import Aim, Move, ShortHistoryError, needs
from calwatch.engine.certificates.verdicts import Kind
from calwatch.errors import InputError
from calwatch.store import registry
from calwatch.store.registry import Entry

_MOST_AIMS = 500
_SHOWN_BUFFERS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class CalibratorHistory:
    """One model version's calibrators, and how far they were watched."""

    moves: Sequence[Move]
    end: Instant

    @classmethod
    def of(cls, entries: Sequence[Entry], end: Instant) -> Self:
        """Of several calibrators installed in one instant, only the last was ever in force."""
        times = accumulate((entry.since for entry in entries), max)
        latest = {time: entry.calibrator for time, entry in zip(times, entries, strict=True)}
        return cls([move for move in latest.items() if move[0] <= end], end)


@dataclass(frozen=True)
class Backtest:
    """The advice from the history's first half, and the share that it kept in the second."""

    buffer: float
    kept: float


@dataclass(frozen=True)
class Advice:
    buffer: float
    """Infinite where no buffer would have done."""
    share: float
    lifetime: int
    kept: float
    """The share of past plans that the advised buffer would have kept."""
    kept_by: dict[float, float]
    start: Instant
    end: Instant
    moves: int
    backtest: Backtest | None

    @property
    def thin(self) -> bool:
        """Too few lifetimes to have seen a move as rare as 1 - share."""
        return (self.end - self.start) / self.lifetime * (1 - self.share) < self.share

    def to_dict(self) -> dict[str, object]:
        test = self.backtest
        return {
            "buffer_logit": finite(self.buffer),
            "share": self.share,
            "lifetime": spell(self.lifetime),
            "kept": self.kept,
            "kept_by": [{"buffer_logit": by, "kept": kept} for by, kept in self.kept_by.items()],
            "from": iso(self.start),
            "to": iso(self.end),
            "moves": self.moves,
            "thin": self.thin,
            "backtest": test and {"buffer_logit": finite(test.buffer), "kept": test.kept},
        }


def registered(
    connection: Connection, model: Model, version: str | None, now: Instant
) -> CalibratorHistory:
    """The calibrators that were really in force. Time in which nothing watched does not count."""
    version = registry.current_version(connection, model.name) if version is None else version
    entries = registry.entries(connection, model.name, version)
    watched = versions.last_periods(connection, model.name).get(version)
    if watched is None or not entries:
        return CalibratorHistory.of(entries, now)
    return CalibratorHistory.of(
        entries, min(now, max(model.period.end(watched), entries[-1].since))
    )


def replayed(model: Model, version: str | None) -> CalibratorHistory:
    from calwatch.analysis.replaying import replay_config
    from calwatch.config import parse

    (result,) = replay_config(parse({}), [model]).models
    state = result.judge.state
    if (line := state.line_of(state.version if version is None else version)) is None:
        raise InputError(f"the replay of {model.name} met no predictions of that version")
    return CalibratorHistory.of(state.lineage(line), model.period.end(line.last))


def advise(past: CalibratorHistory, aims: Sequence[Aim], share: float, lifetime: int) -> Advice:
    moves, end = past.moves, past.end
    if not moves or end - moves[0][0] <= lifetime:
        days = (end - moves[0][0]) // DAY if moves else 0
        raise InputError(
            f"the calibrator's history is {days} days, too short for plans that must last "
            f"{spell(lifetime)}; ask for less with --for, or use the whole data with --replay"
        )
    start, aims = Instant(moves[0][0]), _in_segments(aims, moves)
    try:
        whole = needs(moves, aims, lifetime, start, end)
    except ShortHistoryError as error:
        raise InputError(f"{error}; check --target") from None
    buffer = whole.advised(share)
    shown = sorted({*_SHOWN_BUFFERS, buffer} - {math.inf})
    kept_by = {each: whole.kept_by(each) for each in shown}
    backtest = _backtest(moves, aims, share, lifetime, end)
    kept = kept_by.get(buffer, whole.kept_by(shown[-1]))
    return Advice(buffer, share, lifetime, kept, kept_by, start, end, len(moves) - 1, backtest)


def aims_of(
    connection: Connection, model: Model, target: Interval | None, now: Instant
) -> list[Aim]:
    if target is None:
        if aims := _ledger_aims(connection, model.name, now):
            return aims
        raise InputError(
            f"{model.name} has no live plans to take a target from; give --target LO HI"
        )
    if not 0 <= target[0] < target[1] <= 1:
        raise InputError("--target needs 0 <= LO < HI <= 1, such as --target 0 0.02")
    return [Aim(*target, {})]


def _ledger_aims(connection: Connection, model: str, now: Instant) -> list[Aim]:
    """The commonest targets and segments among the live plans."""
    seen: Counter[Any] = Counter()
    for state in blocks.states(connection, model, now):
        book = blocks.columns(connection, model, state.block)
        plans = (
            state.live(now) & (book.rows["kind"] != Kind.INFEASIBLE) & ~np.isnan(book.rows["lo"])
        )
        for (lo, hi, code), n in Counter(
            book.rows[plans][["lo", "hi", "context"]].tolist()
        ).items():
            seen[lo, hi, book.contexts[code][1]] += n
    return [Aim(lo, hi, dict(segment), n) for (lo, hi, segment), n in seen.most_common(_MOST_AIMS)]


def _in_segments(aims: Sequence[Aim], moves: Sequence[Move]) -> list[Aim]:
    """Spread an aim evenly over the values of each priced column that it does not name."""
    values: dict[str, set[str]] = {}
    for _, calibrator in moves:
        for column, by_value in calibrator.offsets.items():
            values.setdefault(column, set()).update(by_value)
    spread = []
    for aim in aims:
        absent = sorted(values.keys() - aim.segment.keys())
        cells = list(islice(product(*(sorted(values[name]) for name in absent)), _MOST_AIMS))
        for cell in cells:
            segment = {**aim.segment, **dict(zip(absent, cell, strict=True))}
            spread.append(replace(aim, segment=segment, weight=aim.weight / len(cells)))
    return spread


def _backtest(
    moves: Sequence[Move], aims: Sequence[Aim], share: float, lifetime: int, end: Instant
) -> Backtest | None:
    start = moves[0][0]
    middle = (start + end) // 2
    try:
        buffer = needs(moves, aims, lifetime, start, middle).advised(share)
        later = needs(moves, aims, lifetime, middle, end)
    except ShortHistoryError:
        return None
    return Backtest(buffer, later.kept_by(buffer)) if math.isfinite(buffer) else None
