"""The arguments that `check` and `gate` share, validated."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar

from calwatch.core.times import duration, instant
from calwatch.engine.measures.segments import Region
from calwatch.engine.money import Rule, RuleError
from calwatch.errors import InputError
from calwatch.tables.reading import Reading, ReadingOptions

if TYPE_CHECKING:
    from calwatch.calibrators import Versioned
    from calwatch.engine.calibrator import Calibrator

Segments: TypeAlias = str | Sequence[str | Sequence[str]]
"""Columns, each on its own; a nested list is a crossing."""

CalibratorSource: TypeAlias = "Calibrator | Versioned | str | os.PathLike[str]"
Unlabelled = Literal["unknown", "negative"]

_T = TypeVar("_T")
_Given = TypeVar("_Given")


@dataclass(frozen=True)
class Settings:
    reading: Reading
    crossings: tuple[tuple[str, ...], ...] = ()
    decision_region: Region | None = None
    tolerance: float = 0.1
    maturity: int | None = None
    unlabelled: Unlabelled = "unknown"
    now: int | None = None
    calibrator: Calibrator | None = None
    money: Rule | None = None
    masterscale: Mapping[str, float] = field(default_factory=dict)


def settle(
    *,
    segments: Segments,
    decision_region: Sequence[float] | None,
    tolerance: float,
    maturity: str | timedelta | None,
    maturity_from: str | None,
    unlabelled: Unlabelled,
    now: str | date | None,
    calibrator: CalibratorSource | None,
    money: Mapping[str, float] | None,
    masterscale: Mapping[str, float] | None,
    options: ReadingOptions,
) -> Settings:
    if not 0 <= tolerance <= 2:
        raise InputError(f"the tolerance is in log-odds, from 0 to 2, not {tolerance}")
    if unlabelled not in ("unknown", "negative"):
        raise InputError(f'unlabelled is "unknown" or "negative", not {unlabelled!r}')
    listed = [segments] if isinstance(segments, str) else segments
    crossings = [
        (item,) if isinstance(item, str) else tuple(dict.fromkeys(item)) for item in listed
    ]
    loaded = _calibrator(calibrator)
    names = [*(name for names in crossings for name in names), *(loaded.offsets if loaded else ())]
    reading = replace(
        Reading(**options), segments=tuple(dict.fromkeys(names)), anchor=maturity_from
    )
    return Settings(
        reading=reading,
        crossings=tuple(dict.fromkeys(filter(None, crossings))),
        decision_region=_region(decision_region),
        tolerance=tolerance,
        maturity=parsed(duration, "0d" if maturity is None and maturity_from else maturity),
        unlabelled=unlabelled,
        now=parsed(instant, now),
        calibrator=loaded,
        money=_rule(money),
        masterscale=_masterscale(masterscale or {}),
    )


def refuse_unknown(options: Iterable[str], function: Callable[..., object]) -> None:
    """`options` are the keyword arguments that the function does not name."""
    reading = ReadingOptions.__optional_keys__
    for name in sorted(set(options) - reading):
        known = {*inspect.signature(function).parameters, *reading} - {"options"}
        (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
        raise InputError(
            f"{function.__name__}: unknown argument `{name}`; the nearest known one is `{nearest}`"
        )


def parsed(parse: Callable[[_Given], _T], given: _Given | None) -> _T | None:
    try:
        return None if given is None else parse(given)
    except ValueError as error:
        raise InputError(str(error)) from None


def _region(bounds: Sequence[float] | None) -> Region | None:
    if bounds is None:
        return None
    if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= 1:
        raise InputError(
            "a decision region is two probabilities, the lower first, such as 0.01 0.10;"
            f" not {' '.join(map(str, bounds))}"
        )
    return float(bounds[0]), float(bounds[1])


def _rule(given: Mapping[str, float] | None) -> Rule | None:
    if unknown := set(given or ()) - {"threshold", "cost", "amount"}:
        raise InputError(f"a money rule has a threshold, cost or amount, not {min(unknown)!r}")
    try:
        return Rule(**given) if given else None
    except RuleError as error:
        raise InputError(f"the money rule: {error}") from None


def _masterscale(bounds: Mapping[str, float]) -> dict[str, float]:
    for grade, bound in bounds.items():
        if not 0 < bound <= 1:
            raise InputError(f"grade {grade}: its upper bound is a probability, not {bound}")
    if len(set(bounds.values())) < len(bounds):
        raise InputError("two grades of the masterscale have the same upper bound")
    return {str(grade): float(bound) for grade, bound in bounds.items()}


def _calibrator(source: CalibratorSource | None) -> Calibrator | None:
    if source is None:
        return None
    from calwatch import calibrators

    if isinstance(source, str | os.PathLike):
        source = calibrators.read(Path(source))
    if isinstance(source, calibrators.Versioned):
        return source.calibrator
    if not isinstance(source, calibrators.Calibrator):
        raise InputError(
            f"a {type(source).__name__} is not a calwatch calibrator; pass a file, or convert it"
            " with calwatch.calibrators.from_probcal or from_sklearn"
        )
    return source
