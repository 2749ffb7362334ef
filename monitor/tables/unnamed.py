"""Refusing a table whose weights or counts were not named, where they would change the answer."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm

from calwatch.engine.logodds import Floats, logit
from calwatch.tables.columns import NAMES
from calwatch.tables.headers import MisnamedError, plain
from calwatch.tables.raw import RawTable
from calwatch.tables.reading import Reading
from calwatch.tables.sql import Workspace

_OF = r"((sampl(e|ing)|case|row|obs|survey|design|class|importance|ipw?|inclusion|selection)_?)"
_LOOKS = {
    "sample_weight": rf"{_OF}?(weight|wt|wgt)s?|w|ip[wst]w?|inv(erse)?_propensity|\w+_weight",
    "propensity": rf"(\w+_)?propensity(_score)?|{_OF}(rate|fraction|prob\w*)",
    "trials": r"((n|num|row|total)_?)?(count|cnt|freq|frequency|impressions|imps|views|trials)"
    r"|n|(n|num)_?(rows|obs)|total",
    "positives": r"((n|num|total)_?)?(clicks|conversions|events|successes|defaults|bads|positives)",
}
"""The whole headers by which each is suspected. A propensity is the inverse of a weight."""

_LEAST_CHANGE = 0.15
"""In log-odds. A column that moves the overall error by less leaves the verdict as it is."""
_SURE = 3.0
"""Standard errors, past which that change is not the luck of the rows."""
_MEASUREMENT_VALUES, _MEASUREMENT_SPREAD = 20, 0.4
"""A column of more values, whose deviation is a smaller share of their mean, is a body's weight
or the like. Sampling gives weights that are few or far apart."""


@dataclass(frozen=True)
class Suspect:
    """A column that looks like one of calwatch's, and is not read as it."""

    role: str
    header: str

    @property
    def setting(self) -> tuple[str, str]:
        """Its entry in `columns`."""
        inverse = self.role == "propensity"
        return ("sample_weight", f"1/{self.header}") if inverse else (self.role, self.header)


def role_of(header: str) -> str | None:
    words = plain(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", header))
    return next((role for role, looks in _LOOKS.items() if re.fullmatch(looks, words)), None)


def suspects(raw: RawTable, reading: Reading, read: Mapping[str, str]) -> list[Suspect]:
    """`read` has the header of each column that is read. What the user declared is not doubted."""
    settled = {*reading.columns, *read} & {*NAMES}
    if "trials" in settled:
        settled.add("positives")
    if reading.columns.get("sample_weight") == "":
        settled |= {"trials", "positives"}
    taken = {plain(header) for name, header in read.items() if name in NAMES and name != "label"}
    names = list(map(plain, raw.headers))
    found = (
        Suspect(role, header)
        for header, name in zip(raw.headers, names, strict=True)
        if name not in taken and names.count(name) == 1 and (role := role_of(header))
    )
    return [suspect for suspect in found if suspect.setting[0] not in settled]


def refuse(db: Workspace, rows: str, found: Mapping[str, Suspect], place: str) -> None:
    """`rows` is a query with the staged columns of labelled predictions, and `found`'s keys."""
    if not found:
        return
    names = ", ".join(f"coalesce({key}, 'NaN') AS {key}" for key in found)
    arrays = db.sql(f"""
        SELECT score, sample_weight AS weight, trials::DOUBLE AS n,
            coalesce(positives, label * n)::DOUBLE AS events, {names}
        FROM ({rows}) WHERE label NOT NULL""").fetchnumpy()
    if not len(arrays["score"]):
        return
    score, weight = arrays["score"], arrays["weight"]
    given = weight * arrays["n"], weight * arrays["events"]
    values = {suspect: arrays[key] for key, suspect in found.items()}
    doubts = []
    with np.errstate(all="ignore"):
        before, pull = _error(score, *given)
        for columns, n, events in _reweighted(values, *given):
            after, other = _error(score, n, events)
            if _LEAST_CHANGE < abs(after - before) > _SURE * norm(other - pull):
                doubts.append((after, columns))
        # Any whole numbers would change the error if read as these, so they must all but remove it.
        for columns, n, events in _counted(values, arrays["events"]):
            after, _ = _error(score, weight * n, weight * events)
            if abs(after) < abs(before) / 2 - _LEAST_CHANGE:
                doubts.append((after, columns))
    if doubts:
        after, columns = min(doubts, key=lambda doubt: abs(doubt[0]))
        raise MisnamedError(f"{place}: {_question(columns, before, after)}", columns)


def _question(columns: Mapping[str, str], before: float, after: float) -> str:
    options = " ".join(f"--column {name}={header}" for name, header in columns.items())
    keys = ", ".join(f'{name} = "{header}"' for name, header in columns.items())
    first, header = next(iter(columns.items()))
    meaning = "say how each row was sampled" if first == "sample_weight" else "count rows"
    return (
        f"the column {header.removeprefix('1/')!r} may {meaning}, and would change the error from"
        f" {before:+.2f} to {after:+.2f} log-odds. To use it, beside the scores, pass {options}"
        f" (columns = {{ {keys} }} in the config). To ignore it, pass --column {first}="
        f' (columns = {{ {first} = "" }})'
    )


_Reading = tuple[dict[str, str], Floats, Floats]
"""Entries for `columns`, and each row's weight and positives under them."""


def _reweighted(values: Mapping[Suspect, Floats], n: Floats, events: Floats) -> Iterator[_Reading]:
    for suspect, column in values.items():
        weight = 1 / column if suspect.role == "propensity" else column
        sound = np.isfinite(weight) & (weight >= 0)
        if suspect.role != "positives" and sound.any() and not _measurement(weight[sound]):
            weight = np.where(sound, weight, 0.0)
            yield dict([suspect.setting]), weight * n, weight * events


def _counted(values: Mapping[Suspect, Floats], label: Floats) -> Iterator[_Reading]:
    def of(role: str) -> dict[str, Floats]:
        return {s.header: np.nan_to_num(v) for s, v in values.items() if s.role == role}

    for trials, n in of("trials").items():
        for positives, events in (of("positives") or {"NAME": label}).items():
            yield {"trials": trials, "positives": positives}, n, np.minimum(events, n)


def _measurement(values: Floats) -> bool:
    alike = values.std() < _MEASUREMENT_SPREAD * values.mean()
    return bool(alike) and len(np.unique(values)) > _MEASUREMENT_VALUES


def _error(score: Floats, n: Floats, events: Floats) -> tuple[float, Floats]:
    """The observed log-odds less the predicted, and what each row adds to that."""
    total, least = n.sum(), min(n[n > 0].min(initial=1.0), 1.0)  # keeps a rate of 0 or 1 finite
    seen, predicted = (events.sum() + least / 2) / (total + least), n @ score / total
    pull = (events - n * seen) / (seen * (1 - seen))
    pull -= n * (score - predicted) / (predicted * (1 - predicted))
    return float(logit(seen) - logit(predicted)), pull / total
