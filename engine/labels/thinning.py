"""Telling a feed that loses labels from a base rate that fell.

A lower base rate belongs to the predictions made after some date. A failing feed hits every
cohort at once, the old ones too. So each cohort is compared with itself: given its positives so
far, the number that came in the last few steps is binomial, with a chance that the delay curve
fixes. No drift, shock or change of volume enters that.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from calwatch.engine.labels.cohorts import LENGTH, Cohorts, shock_variance
from calwatch.engine.logodds import Floats, Ints
from calwatch.engine.stored import StoredFloats

_WIDEST, _FEWEST_WINDOWS = 24, 3
"""Windows reach back so many steps, or for a feed in batches so many deliveries."""
_LEAST_KNOWN = 0.02
"""Of a cohort's positives, known before a window. With less, it has nothing to be compared with."""
_SIGMAS = 4.3
"""For a thin feed. Chance reaches it once in 100,000 windows, and a year has several thousand."""
_SIGMAS_IN_SUPPORT, _LEAD = 2.2, 5.0
"""Fewer are enough with this log-likelihood ratio for a fall in the flow over one in the rate."""
_SIGMAS_IN_ALL = 3.2
"""By which a window's positives must also be fewer in all. It is as much as that ratio."""
_NOTHING = 8.0
"""The log-likelihood that no change at all is credited with, as the commonest case."""
_ROUGHNESS, _FEWEST_SUMS = 8.0, 6
"""A dispersion from n sums is raised by 8 / n for its own error. Sums are cut so as to have six."""
_FEWEST_DELIVERIES = 3
"""With fewer, how much the feed varies is not known."""
_DEAD, _ALIVE = 0.1, 0.4
"""Where ages cannot tell, a flow nearer the first share of its level is a failed feed."""
_SUSPECT, _CERTAIN = 2.0, 9.0
"""Log-likelihood ratios for that: judging waits at the first, and the second is an outage."""
_OLD_VARIANCE, _OLD_FLOW = 3.0, 0.5
"""Older cohorts with so much to show, and over this share of their flow, prove the feed alive."""
_SLOW_DAYS, _COMPARABLE = 0.08, 0.3
"""The quantile that lies within weekends, of the past windows with this share of the volume."""
_BOUND = 1.5
"""Added to a count's square root, for a bound three standard errors above it."""
_LEVEL_STEPS, _FEWEST_POSITIVES = 20, 20.0
"""The usual flow is that of so many steps, and says something from so many positives on."""
_FIRST_DELIVERIES, _LATE_STEPS, _LATE_FACTOR = 4, 3, 3.0
"""Within so many deliveries, a feed began late if it let so many steps pass, and then brought under
a third of what they held."""


@dataclass(frozen=True)
class Dip:
    """A fall in the flow of positives."""

    start: int
    """The first step that lacked labels."""
    share: float
    """Of the usual flow."""
    certain: bool = True


@dataclass(frozen=True)
class Windows:
    """For each recent delivery, how the cohorts that it knew have grown since."""

    widths: Ints
    surplus: StoredFloats
    variance: StoredFloats
    ratio: StoredFloats
    """The flow since, over the flow that was to be expected."""

    @classmethod
    def of(cls, cohorts: Cohorts, curve: Floats) -> Self:
        widths = _widths(cohorts)
        now = np.full(len(widths), LENGTH - 1)
        total, recent, chance = _growth(cohorts, curve, now, widths)
        surplus, variance = recent - total * chance, total * chance * (1.0 - chance)
        came = (recent * (1.0 - chance)).sum(axis=1)
        due = ((total - recent) * chance).sum(axis=1)
        return cls(widths, surplus.sum(axis=1), variance.sum(axis=1), (came + 0.5) / (due + 0.5))


def thinned(cohorts: Cohorts, curve: Floats, windows: Windows, below: float) -> Dip | None:
    """Whether old and young cohorts alike have lately had under `below` of their labels."""
    sigmas = windows.surplus / np.sqrt(windows.variance + 1.0)
    lacking = (sigmas < -_SIGMAS_IN_SUPPORT) & (windows.ratio < below)
    suspects = np.flatnonzero(lacking & _are_fewer(cohorts, curve, windows.widths))
    if not len(suspects):
        return None
    surplus, variance = _single_steps(cohorts, curve)
    leads = _lead_over_drift(cohorts, curve, windows.widths[suspects])
    for i, lead in sorted(zip(suspects, leads, strict=True), key=lambda pair: -pair[1]):
        width = int(windows.widths[i])
        deliveries = int(cohorts.delivered[-width:].sum())
        spread = _dispersion(surplus[:-deliveries], variance[:-deliveries], deliveries)
        needed = _SIGMAS_IN_SUPPORT if lead > _LEAD * spread else _SIGMAS
        if sigmas[i] < -needed * np.sqrt(spread):
            return Dip(cohorts.newest - width + 1, float(windows.ratio[i]))
    return None


def collapsed(cohorts: Cohorts, curve: Floats, windows: Windows, shortest: int) -> Dip | None:
    """Whether the flow has all but ceased, with nothing to show that the predictions caused it.

    It is certain only once it has lasted `shortest` steps.
    """
    if not len(windows.widths):
        return None
    got, owed = (np.append(0.0, each.cumsum()) for each in cohorts.flow(curve))
    start = LENGTH - windows.widths
    earlier = np.maximum(start - _LEVEL_STEPS, 0)
    before = got[start] - got[earlier]
    usual = (owed[-1] - owed[start]) * before / (owed[start] - owed[earlier] + 1e-9)
    came = got[-1] - got[start]
    evidence = (came * np.log(_DEAD / _ALIVE) + usual * (_ALIVE - _DEAD)) * (
        before >= _FEWEST_POSITIVES
    )
    i = int(evidence.argmax())
    old_cohorts_flow = windows.variance[i] > _OLD_VARIANCE and windows.ratio[i] > _OLD_FLOW
    if evidence[i] < _SUSPECT or old_cohorts_flow:
        return None
    width, share = int(windows.widths[i]), float(came[i] / usual[i])
    past = [(each[width:] - each[:-width])[:-width] for each in (got, owed)]
    due = past[1] * usual[i] / (owed[-1] - owed[-1 - width])
    shares = ((past[0] + 0.5) / (due + 1e-9))[due > _COMPARABLE * usual[i]]
    at_most = (np.sqrt(came[i]) + _BOUND) ** 2 / usual[i]
    if len(shares) and at_most > 0.5 * np.quantile(shares, _SLOW_DAYS) < _ALIVE / 2.0:
        return None  # Its weekends are as slow.
    goes_on = i > 0 and width >= shortest and evidence[0] > 0.0
    return Dip(cohorts.newest - width + 1, share, bool(evidence[i] > _CERTAIN and goes_on))


def began_late(cohorts: Cohorts, first: int) -> bool:
    """Whether the feed's first deliveries show that it left out the first cohorts' early labels.

    Where it starts with them, its first labels are as old as the model. Where it comes in batches,
    its first delivery holds all that the later ones say was due by then.
    """
    deliveries = np.flatnonzero(cohorts.delivered)
    if (
        not 2 <= len(deliveries) <= _FIRST_DELIVERIES
        or cohorts.index(first) < 0
        or not cohorts.sound[cohorts.index(first)]
    ):
        return False
    waited = deliveries[0] - cohorts.index(first)
    ages = np.arange(cohorts.maturity + 1)
    when = np.arange(LENGTH)[:, None] + ages
    flow = (cohorts.counts * (when > deliveries[0])).sum(axis=0) / np.ptp(deliveries)
    due = flow @ (waited - ages).clip(0)
    came = cohorts.counts[when == deliveries[0]].sum() + cohorts.overdue[deliveries[0]]
    enough = waited >= _LATE_STEPS and flow.sum() * np.ptp(deliveries) >= _FEWEST_POSITIVES
    return bool(enough and due > _LATE_FACTOR * came + _FEWEST_POSITIVES)


def level(got: Floats, owed: Floats, before: int) -> float:
    """Positives that came for each that the raw scores made due, in the steps before an index."""
    steps = slice(max(before - _LEVEL_STEPS, 0), max(before, 0))
    return float(got[steps].sum() / (owed[steps].sum() + 1e-9))


def _are_fewer(cohorts: Cohorts, curve: Floats, widths: Ints) -> NDArray[np.bool_]:
    """Whether each window brought fewer positives in all than the due cohorts' rate implies.

    Labels that have become faster also leave a cohort less to grow by, but they are as many.
    """
    due = cohorts.sound * (cohorts.ages >= len(curve))
    positives = due @ cohorts.counts[:, : len(curve)].sum(axis=1)
    if positives < _FEWEST_POSITIVES:
        return np.ones(len(widths), bool)
    got, owed = (each[::-1].cumsum()[widths - 1] for each in cohorts.flow(curve))
    owed = owed * positives / (due @ cohorts.raw * curve[-1])
    return np.asarray(got < owed - _SIGMAS_IN_ALL * np.sqrt(owed * (1.0 + owed / positives)))


def _lead_over_drift(cohorts: Cohorts, curve: Floats, widths: Ints) -> Floats:
    """How much better a fall in the last steps' labels fits than one in the last cohorts' rate."""
    age = np.minimum(cohorts.ages, len(curve) - 1)
    known = cohorts.counts.cumsum(axis=1) * cohorts.followed * cohorts.sound[:, None]
    size, cohort = cohorts.raw * cohorts.sound, np.arange(LENGTH)
    got, owed = known[cohort, age], size * curve[age]
    then = np.clip(cohorts.ages - widths[:, None], -1, age)
    by_step = (known[cohort, then] * (then >= 0)).sum(axis=1), (curve[then] * (then >= 0)) @ size
    level = got.sum() / (owed.sum() + 1e-9)

    def gain(got_before: Floats, owed_before: Floats) -> Floats:
        counts = np.array([got_before, got.sum() - got_before]).clip(0.0)
        means = level * np.array([owed_before, owed.sum() - owed_before]).clip(0.0)
        fit = (counts * np.log((counts + 1e-6) / (means + 1e-6))).sum(axis=0)
        return np.asarray(fit * (counts[1] < means[1]))

    noise = 1.0 + shock_variance(got, level * owed) * got.sum() / max(np.count_nonzero(owed), 1)
    lead = gain(*by_step) - max(gain(got.cumsum(), owed.cumsum()).max(), _NOTHING)
    return np.asarray(lead / np.sqrt(noise))


def _widths(cohorts: Cohorts) -> Ints:
    widths = np.flatnonzero(cohorts.delivered[-2::-1]) + 1
    return widths[(widths <= _WIDEST) | (np.arange(len(widths)) < _FEWEST_WINDOWS)]


def _growth(
    cohorts: Cohorts, curve: Floats, now: Ints, widths: Ints
) -> tuple[Floats, Floats, Floats]:
    """By window and age: a cohort's positives, those within the window, and their due share."""
    age = np.arange(len(curve))
    cohort, then = now[:, None] - age, age - widths[:, None]
    usable = (cohort >= 0) & (then >= 0)
    cohort, then = cohort * usable, then * usable
    usable = usable * cohorts.sound[cohort] * (curve[then] > _LEAST_KNOWN)
    known = cohorts.counts.cumsum(axis=1)
    total = known[cohort, age] * usable
    return total, total - known[cohort, then] * usable, 1.0 - curve[then] / (curve + 1e-12)


def _single_steps(cohorts: Cohorts, curve: Floats) -> tuple[Floats, Floats]:
    """The surplus and its binomial variance from each delivery to the next."""
    deliveries = np.flatnonzero(cohorts.delivered)
    total, recent, chance = _growth(cohorts, curve, deliveries[1:], np.diff(deliveries))
    return (recent - total * chance).sum(axis=1), (total * chance * (1.0 - chance)).sum(axis=1)


def _dispersion(surplus: Floats, variance: Floats, width: int) -> float:
    """How much more than chance this feed has varied over so many deliveries."""
    surplus, variance = surplus[variance > 0.0], variance[variance > 0.0]
    if len(surplus) < _FEWEST_DELIVERIES:
        return np.inf
    width = max(min(width, len(surplus) // _FEWEST_SUMS), 1)
    sums, variances = (np.convolve(each, np.ones(width), "valid") for each in (surplus, variance))
    single = (surplus**2).sum() / variance.sum() * (1.0 + _ROUGHNESS / len(surplus))
    together = (sums**2).sum() / variances.sum()
    # A weekend's lack and Monday's surplus cancel in a sum, but few sums give a rough figure.
    cautious = together * (1.0 + _ROUGHNESS * width / len(surplus))
    return float(max(1.0, together, min(single, cautious)))
