"""How much buffer new plans should carry, from how the calibrator has moved."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

import numpy as np
from sqlalchemy import Connection

from calwatch.certificates import blocks
from calwatch.certificates.checking import finite
from calwatch.engine.certificates.advice import Aim, Move, ShortHistoryError, needs
from calwatch.engine.certificates.verdicts import Kind
from calwatch.errors import InputError
from calwatch.store.registry import Entry
from calwatch.times import DAY, iso, spell

_MOST_AIMS = 500
_SHOWN_BUFFERS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1.0)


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
    start: int
    end: int
    moves: int
    backtest: Backtest | None

    @property
    def thin(self) -> bool:
        """Too few lifetimes to have seen a move as rare as 1 - share."""
        return (self.end - self.start) / self.lifetime < self.share / (1 - self.share)

    def to_dict(self) -> dict[str, Any]:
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


def advise(
    entries: Sequence[Entry], aims: Sequence[Aim], share: float, lifetime: int, end: int
) -> Advice:
    """From one model version's calibrators, oldest first."""
    moves = _moves(entries, end)
    if not moves or end - moves[0][0] <= lifetime:
        days = (end - moves[0][0]) // DAY if moves else 0
        raise InputError(
            f"the calibrator's history is {days} days, too short for plans that must last "
            f"{spell(lifetime)}; ask for less with --for, or use the whole data with --replay"
        )
    start, aims = moves[0][0], _in_segments(aims, moves)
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


def ledger_aims(connection: Connection, model: str, now: int) -> list[Aim]:
    """The commonest targets and segments among the live plans."""
    seen: Counter[Any] = Counter()
    for state in blocks.states(connection, model, now):
        book = blocks.book(connection, model, state.block)
        plans = (
            state.live(now) & (book.rows["kind"] != Kind.INFEASIBLE) & ~np.isnan(book.rows["lo"])
        )
        for (lo, hi, code), n in Counter(
            book.rows[plans][["lo", "hi", "context"]].tolist()
        ).items():
            seen[lo, hi, book.contexts[code][1]] += n
    return [Aim(lo, hi, dict(segment), n) for (lo, hi, segment), n in seen.most_common(_MOST_AIMS)]


def _moves(entries: Sequence[Entry], end: int) -> list[Move]:
    """Of several calibrators installed in one instant, only the last was ever in force."""
    times = np.maximum.accumulate([entry.since for entry in entries], dtype=np.int64).tolist()
    latest = {time: entry.calibrator for time, entry in zip(times, entries, strict=True)}
    return [(time, calibrator) for time, calibrator in latest.items() if time <= end]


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
    moves: Sequence[Move], aims: Sequence[Aim], share: float, lifetime: int, end: int
) -> Backtest | None:
    start = moves[0][0]
    middle = (start + end) // 2
    try:
        buffer = needs(moves, aims, lifetime, start, middle).advised(share)
        later = needs(moves, aims, lifetime, middle, end)
    except ShortHistoryError:
        return None
    return Backtest(buffer, later.kept_by(buffer)) if math.isfinite(buffer) else None
