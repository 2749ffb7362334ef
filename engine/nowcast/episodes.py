"""An episode: from an early warning, through repairs from young rows, until those rows are due.

Once a challenger has won, the episode owns its rows' overall level. Its offset is served on top of
the drift engine's calibrator, and is taken out of the due rows before that engine sees them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calwatch.engine.drift.policy import Policy
from calwatch.engine.logodds import Floats
from calwatch.engine.nowcast.alarm import lies_at_high_scores, likeliest_change
from calwatch.engine.nowcast.tracking import OffsetEstimate
from calwatch.engine.nowcast.triangle import Triangle
from calwatch.engine.outcomes import Segment

SMALLEST = 0.08
"""Log-odds. A smaller move is not made, and a smaller offset is taken for none."""
_AGREES = 2 * SMALLEST
"""Log-odds within which the offset in force agrees with the labels, if no move is worthwhile."""
_ANEW = 2 * _AGREES
"""Log-odds. A later move this far from the calibrator beneath is a new drift, and no refinement."""
_PENALTY, _SLIGHT_PENALTY = 13.0, 1.5
"""Nats that a change of calibrator must be expected to save. The slight one is for undoing a
repair, and for routine retraining, where each new version moves the probabilities anyway."""
_HORIZON, _HORIZON_IF_STEADY = 0.25, 0.5
"""It is expected to save them over this share of the maturity or, if that is longer, this share of
the time since the last change. So no lasting error stays below the penalty."""
_LEAST_NEGATIVES = 0.05
"""The least share of negatives that is assumed, in turning an error of a rate into log-odds."""
_CONFIRMING = 3.0
"""Nats by which due rows must favour a repair to confirm it."""
_DOUBTFUL = 0.7
"""While a change of delay is likelier than this, no repair is begun."""
_LIKELY, _SURE = 0.9, 0.999
"""The probabilities of a changed delay at which a warning ends, and at which it is told."""


@dataclass(frozen=True)
class YoungChallenger:
    offset: float
    first: int
    """The first cohort that it is about."""
    fitted: int
    """The step whose labels were the last that it saw."""
    tested: float = 0.0
    """The positives that came after the fit."""
    gain: float = 0.0
    """Nats over the offset in force, on those later labels."""
    unwinds: bool = False
    """Whether it only takes back what a retrain has absorbed, which needs no label."""

    @property
    def has_won(self) -> bool:
        return self.gain > 0.0 or self.unwinds


@dataclass(frozen=True)
class YoungReading:
    """What an episode's rows, since its onset, showed at one step."""

    size: float
    """The log-odds that the probabilities in force lack, unless the delay has changed."""
    error: float
    rows: float
    mean_probability: float
    positives: float
    expected: float
    """The positives that should have come by now."""


@dataclass(frozen=True)
class Episode:
    segment: Segment
    """For all rows, those that have no episode of their own."""
    onset: int
    changed: int
    """The step of the warning, or of the latest change of offset."""
    offset: float = 0.0
    disagreed: int = 0
    """The latest step at which the labels were an alarm's worth away from the offset."""
    reading: YoungReading | None = None
    challenger: YoungChallenger | None = None
    """Fitted at every step, so that it has a test behind it as soon as a move is worthwhile."""
    warning: bool = False
    drifting: bool = False
    """From a winning challenger until the offset in force agrees with the labels."""
    repair: float | None = None
    """The offset of that challenger."""
    confirmed: bool = False
    stretch: float | None = None
    """Of the delay, once it has clearly changed."""
    past: tuple[float, ...] = ()
    """The young cohorts' offsets with hindsight, once a challenger has won."""
    undone: int = 0
    """The first cohort that is known to need no offset, once a change has ended."""

    def may_move(self, policy: Policy) -> bool:
        return all(column in policy.repair_segments for column, _ in self.segment)

    def followed(
        self, triangle: Triangle, found: OffsetEstimate, moved: Floats, step: int, level: float
    ) -> Self:
        """After the labels of one more step.

        `moved` is how far retraining has moved the scores since each cohort, and `level` the
        evidence that an alarm takes.
        """
        cohorts = step - max(self.onset, self.undone) + 1
        change = likeliest_change(triangle, self.offset, 0.0, most=cohorts)
        wanted = 0.0 if abs(found.offset) < SMALLEST else found.offset
        challenger = YoungChallenger(found.offset, step - change.cohorts + 1, step)
        unproven = self.repair is None or (self.stretch is not None and not self.offset)
        doubtful = unproven and found.stretched > _DOUBTFUL
        if doubtful or lies_at_high_scores(triangle, change, wanted - self.offset):
            wanted = self.offset
        slight = self.repair is not None and (moved.any() or not wanted)
        penalty = _SLIGHT_PENALTY if slight else _PENALTY
        if worthwhile := self._saving(triangle, found.offset, wanted, step) > penalty:
            challenger = self._tried(triangle, wanted, found.stretch, step) or replace(
                challenger, offset=wanted
            )
            absorbed = -moved[max(self.changed - step - 1, -len(moved))]
            if self.repair is not None and absorbed / (wanted - self.offset) > 0.5:
                challenger = replace(challenger, unwinds=True)
        error = (found.offset if found.stretched > _LIKELY else found.size) - self.offset
        agrees = not worthwhile and abs(error) < _AGREES
        first_win = self.repair is None and challenger.has_won
        repair = wanted if first_win else self.repair
        disagrees = change.evidence > level
        reopens = disagrees and self._reopens(challenger)
        onset = challenger.first if reopens else self.onset
        return replace(
            self,
            disagreed=step if disagrees else self.disagreed,
            challenger=challenger,
            onset=onset,
            reading=self._read(triangle, found, step - onset + 1),
            warning=self.warning and not (agrees or first_win),
            drifting=first_win or reopens or (self.drifting and not agrees),
            undone=step if self.drifting and agrees and not self.offset else self.undone,
            repair=repair,
            confirmed=self.confirmed or self._is_borne_out(triangle, step),
            stretch=self.stretch or (found.stretch if found.stretched > _SURE else None),
            past=() if repair is None else (*found.past[-triangle.young - 2 :].round(3).tolist(),),
        )

    def promoted(self, step: int) -> Self:
        assert self.challenger is not None
        offset = self.challenger.offset
        undone = self.undone if offset else self.challenger.first
        return replace(self, offset=offset, challenger=None, changed=step, undone=undone)

    def _reopens(self, challenger: YoungChallenger) -> bool:
        """Whether a later winner is a drift again: it is large, or is being held back."""
        if self.repair is None or self.drifting or not challenger.has_won:
            return False
        if self.challenger and self.challenger.has_won:
            return abs(challenger.offset - self.offset) > _AGREES
        return not challenger.unwinds and abs(challenger.offset) - abs(self.offset) > _ANEW

    def _saving(self, triangle: Triangle, mean: float, wanted: float, step: int) -> float:
        """The nats that a move is expected to save, given the posterior mean."""
        information = float(triangle.variance[:, -triangle.young :].sum()) / triangle.young
        information /= 1.0 + triangle.shocks * information
        saving = information / 2 * ((mean - self.offset) ** 2 - (mean - wanted) ** 2)
        steps = max(_HORIZON * triangle.young, _HORIZON_IF_STEADY * (step - self.changed), 1.0)
        return saving * steps * (abs(wanted - self.offset) > SMALLEST)

    def _tried(
        self, triangle: Triangle, wanted: float, stretch: float, step: int
    ) -> YoungChallenger | None:
        """The challenger, refitted, if it has won on the labels that came after its fit."""
        old = self.challenger
        if old is None or (wanted - self.offset) * (old.offset - self.offset) <= 0.0:
            return None
        if old.has_won:  # It waits for a person, and keeps its fingerprint if it can.
            return old if abs(wanted - old.offset) < _AGREES else replace(old, offset=wanted)
        first, later = triangle.length - 1 - (step - old.first), slice(old.fitted - step, None)
        (came, owed), (_, new) = (
            triangle.by_arrival(max(first, 0), triangle.length, offset, stretch)
            for offset in (self.offset, old.offset)
        )
        got, before, after = (float(each[later].sum()) + 1e-9 for each in (came, owed, new))
        gain = float(got * np.log(after / before) - after + before)
        return replace(old, offset=wanted, tested=got, gain=gain) if gain > 0.0 else None

    def _read(self, triangle: Triangle, found: OffsetEstimate, cohorts: int) -> YoungReading:
        since = slice(-cohorts, None)
        rows, expected = (
            float(each[triangle.followed, since].sum())
            for each in (triangle.rows, triangle.expected_at(self.offset))
        )
        by_cohort = triangle.owed(self.offset)[since]
        seen, owed = float(triangle.seen[since].sum()), float(by_cohort.sum())
        # Chance, shocks and the delay curve each add to the variance of the log of seen over owed.
        shares = by_cohort / max(owed, 1e-9)
        chance = (1.0 + len(shares) / triangle.learnt_from) / (seen + 0.5)
        rate = expected / max(rows, 1e-9)
        error = np.sqrt(chance + triangle.shocks * shares @ shares) / max(
            1.0 - rate, _LEAST_NEGATIVES
        )
        return YoungReading(found.size - self.offset, float(error), rows, rate, seen, owed)

    def _is_borne_out(self, triangle: Triangle, step: int) -> bool:
        """Whether the rows that have come due since the onset favour the first repair."""
        if self.repair is None or step - self.onset < triangle.young:
            return False
        due = slice(self.onset - step - 1, -triangle.young)
        return triangle.advantage(triangle.owed(self.repair), triangle.owed(), due) > _CONFIRMING
