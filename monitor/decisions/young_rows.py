"""A line's roll-ups as the run-off triangles that the nowcast reads."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calwatch.core.times import WEEK, YEAR
from calwatch.decisions.versions import MAJORITY
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats, Ints, expit
from calwatch.engine.nowcast.retraining import Retraining
from calwatch.engine.nowcast.state import YoungRows
from calwatch.engine.nowcast.triangle import Triangle
from calwatch.engine.outcomes import Segment, add_up, number
from calwatch.engine.periods import PeriodNumber
from calwatch.engine.tally import Tally
from calwatch.rollups.history import History
from calwatch.rollups.layout import LOGIT_UNIT, UNKNOWN_HORIZON, UNKNOWN_VALUE, Kind, longest_wait

MOST_AGES = 96
"""A maturity is cut into at most this many steps, which bounds the work whatever the period."""
_FEWEST_DUE = 24
"""Due cohorts that the delay curve is learnt from, where the maturity has fewer steps."""
_LARGE_SHARE, _MOST_SEGMENTS = 0.03, 24
"""A segment is followed if it holds this share of the expected positives, up to so many."""


class _Entries(NamedTuple):
    """One step's sums by segment and horizon, in parallel arrays."""

    segment: Ints
    horizon: Ints
    cohort: Ints
    sums: Floats
    """As `Triangle.of` takes them."""


class LabelsKnown(NamedTuple):
    """What the review of the labels allows."""

    first: PeriodNumber
    """The first period of prediction whose labels are whole."""
    skipped: Sequence[tuple[int, int]]
    """Spans of periods whose predictions are no evidence."""
    through: PeriodNumber
    """The latest period whose labels have all been delivered."""
    coverage: float
    stamped: bool


@dataclass
class TriangleReader:
    """Remembers each step's entries, so that a replay reads every roll-up once."""

    history: History
    version: str
    periods_a_step: int
    late_joins: int
    _segments: dict[Segment, int] = field(default_factory=lambda: {(): 0})
    _labels: dict[int, _Entries] = field(default_factory=dict)
    _scores: dict[tuple[int, Calibrator], _Entries] = field(default_factory=dict)
    _levels: dict[int, tuple[float, float, Counter[str]]] = field(default_factory=dict)

    def young_rows(self, known: LabelsKnown, calibrator: Calibrator) -> YoungRows | None:
        """None if the newest whole step brought no label."""
        size, length = self.periods_a_step, self.history.model.period.length
        newest = (known.through + 1) // size - 1
        ages = (
            min(
                -(-longest_recent_wait(self.history, self.version, known.through) // size),
                MOST_AGES,
            )
            + 1
        )
        steps = range(
            max(newest - ages - max(ages, _FEWEST_DUE), -(-known.first // size)), newest + 1
        )
        self._labels = {step: self._labels.get(step) or self._read_labels(step) for step in steps}
        if not steps or not len(self._labels[newest].segment):
            return None
        triangles = self._triangles(steps, ages, calibrator, known)
        return YoungRows(
            newest, YEAR / length / size, triangles, self._retraining(steps), known.stamped
        )

    def _triangles(
        self, steps: range, ages: int, calibrator: Calibrator, known: LabelsKnown
    ) -> dict[Segment, Triangle]:
        self._scores = {key: kept for key, kept in self._scores.items() if key[0] in steps}
        for step in (step for step in steps if (step, calibrator) not in self._scores):
            self._scores[step, calibrator] = self._read_scores(step, calibrator)
        scores = _joined([self._scores[step, calibrator] for step in steps])
        labels = _joined(list(self._labels.values()))
        arrival = np.repeat(steps, [len(each.segment) for each in self._labels.values()])
        horizons, cohorts = np.unique(scores.horizon), np.array(steps)
        maturities = self._maturities(horizons, ages, len(steps))
        sound = np.ones(len(steps), bool)
        for first, last in np.array(known.skipped).reshape(-1, 2) // self.periods_a_step:
            sound &= (cohorts < first) | (cohorts > last)

        def place(of: _Entries) -> Ints:
            """The stratum and the cohort of each entry."""
            stratum = np.searchsorted(horizons, of.horizon).clip(max=len(horizons) - 1)
            return np.array([stratum, (of.cohort - steps[0]).clip(0)])

        at_scores, at_labels = place(scores), np.vstack([place(labels), arrival - labels.cohort])
        inside = (labels.cohort >= steps[0]) & np.isin(labels.horizon, horizons)
        inside &= at_labels[2] <= maturities[at_labels[0]]
        shape, delivered, found = (len(horizons), len(steps), ages), np.isin(steps, arrival), {}
        for segment, group in self._large(scores):
            lacking = arrival[self._lacks(labels, segment)].max(initial=steps[0] - 1)
            whole = sound & (cohorts > lacking)
            own = (scores.segment == group) & whole[at_scores[1]]
            told = (labels.segment == group) & inside & whole[at_labels[1]]
            predicted = at_scores[:, own], known.coverage * scores.sums[:, own]
            labelled = at_labels[:, told], labels.sums[:, told]
            found[segment] = Triangle.of(shape, predicted, labelled, maturities, delivered)
        return found

    def _maturities(self, horizons: Ints, ages: int, cohorts: int) -> Ints:
        """In steps. A stratum that waits longer than the triangle is wide never counts as due."""
        waits = np.array([longest_wait(self.history.layout, each) for each in horizons.tolist()])
        steps = -(-waits // (self.periods_a_step * self.history.model.period.length))
        return np.where(steps < ages, steps, cohorts)

    def _lacks(self, labels: _Entries, segment: Segment) -> NDArray[np.bool_]:
        """Schema 0001 kept no segment or horizon with a label, so older cohorts lack some."""
        unknown = [self._segments.get(((column, UNKNOWN_VALUE),), -1) for column, _ in segment]
        return np.isin(labels.segment, unknown) | np.equal(labels.horizon, UNKNOWN_HORIZON)

    def _large(self, scores: _Entries) -> Iterator[tuple[Segment, int]]:
        """All rows come first."""
        expected = add_up(scores.segment, scores.sums[1], len(self._segments))
        ranked = sorted(
            self._segments.items(), key=lambda each: (bool(each[0]), -expected[each[1]], each[0])
        )
        least = _LARGE_SHARE * expected[0]
        return (
            (s, n)
            for s, n in ranked[: _MOST_SEGMENTS + 1]
            if not s or least <= expected[n] < expected[0]
        )

    def _read_labels(self, step: int) -> _Entries:
        parts = (
            self._spread(
                tally,
                tally["predicted"] // self.periods_a_step,
                [
                    tally["positives"],
                    tally["positive_squares"],
                    tally["positive_logit"] / LOGIT_UNIT,
                ],
            )
            for tally in self._tallies("arrivals", step)
        )
        return _joined(list(parts), sums=3)

    def _read_scores(self, step: int, calibrator: Calibrator) -> _Entries:
        parts = []
        for tally in self._tallies("scores", step):
            rows = tally["rows"] * tally["observable"]
            log_odds = tally["logit"] / LOGIT_UNIT / np.where(tally["rows"] > 0, tally["rows"], 1)
            p = expit(calibrator.log_odds(log_odds, self.history.layout.columns(tally)))
            parts.append(
                self._spread(
                    tally,
                    np.full(len(p), step),
                    [rows, *(rows * p * x for x in (1, 1 - p, log_odds, log_odds**2))],
                )
            )
        return _joined(parts, sums=5)

    def _spread(self, tally: Tally, cohort: Ints, sums: Sequence[Floats | Ints]) -> _Entries:
        """Add up a tally for all rows, and again for each value of each segment column."""
        numbers = [np.zeros(len(tally), np.int64)]
        for name, column in self.history.layout.columns(tally).items():
            known = [
                self._segments.setdefault(((name, v),), len(self._segments)) for v in column.values
            ]
            numbers.append(np.array(known)[column.codes])
        horizon = tally.keys.get("horizon", numbers[0])
        keys = np.array(
            [np.concatenate(numbers), *(np.tile(k, len(numbers)) for k in (horizon, cohort))]
        )
        entry, member = number(keys - keys.min(axis=1, keepdims=True))
        added = [add_up(entry, np.tile(each, len(numbers))) for each in sums]
        return _Entries._make([*keys[:, member], np.array(added)])

    def _tallies(self, kind: Kind, step: int) -> Iterator[Tally]:
        first = PeriodNumber(step * self.periods_a_step)
        periods = self.history.periods(kind, first, first + self.periods_a_step - 1)
        return filter(len, (self.history.tally(kind, self.version, period) for period in periods))

    def _retraining(self, steps: range) -> Retraining:
        self._levels = {step: self._levels.get(step) or self._read_level(step) for step in steps}
        sums, rows, versions = zip(*self._levels.values(), strict=True)
        week = max(WEEK // (self.periods_a_step * self.history.model.period.length), 1)
        return Retraining.of(
            np.array(sums), np.array(rows), np.cumsum([*_releases(versions)]), week
        )

    def _read_level(self, step: int) -> tuple[float, float, Counter[str]]:
        """The sum of the raw log-odds, the rows, and how many each version made."""
        tallies = list(self._tallies("scores", step))
        sums, rows = (sum(float(t[name].sum()) for t in tallies) for name in ("logit", "rows"))
        versions = Counter[str]()
        for tally in (each.by("version") for each in tallies):
            names = (tally.texts["version"][code] for code in tally["version"])
            versions.update(dict(zip(names, tally["count"].tolist(), strict=True)))
        return sums / LOGIT_UNIT, rows, versions


def _releases(steps: Sequence[Counter[str]]) -> Iterator[bool]:
    """For each step: whether a version first appeared, or a former one took the traffic back."""
    seen, leaders = set[str](), list[str]()
    for rows in steps:
        is_release = bool(seen and rows.keys() - seen)
        seen.update(rows)
        for version, n in rows.items():
            if n > MAJORITY * (rows.total() - n) and [version] != leaders[-1:]:
                is_release |= version in leaders
                leaders.append(version)
        yield is_release


def longest_recent_wait(history: History, version: str, period: PeriodNumber) -> int:
    """The periods within which all but a few of the latest predictions come due."""
    layout, rows = history.layout, Counter[int]()
    for latest in history.periods("scores", last=period)[-_FEWEST_DUE:] if layout.anchor else ():
        tally = history.tally("scores", version, latest).by("horizon")
        rows.update(dict(zip(tally["horizon"].tolist(), tally["rows"].tolist(), strict=True)))
    usual = (
        horizon
        for horizon, n in rows.items()
        if n >= _LARGE_SHARE * rows.total() and horizon != UNKNOWN_HORIZON
    )
    return -(
        -max((longest_wait(layout, each) for each in usual), default=layout.maturity)
        // layout.period.length
    )


def _joined(parts: list[_Entries], sums: int = 0) -> _Entries:
    if not parts:
        return _Entries._make([*np.zeros((3, 0), np.int64), np.zeros((sums, 0))])
    return _Entries(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))
