"""Two versions of a model on the rows that both scored, with paired intervals."""

from dataclasses import asdict, dataclass

import numpy as np

from calwatch.engine import money
from calwatch.engine.logodds import Floats, expit, logit
from calwatch.engine.measures.figures import EPSILON, FARTHEST
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.measures.ranking import compare
from calwatch.engine.measures.segments import measure_sums
from calwatch.engine.measures.variance import standard_error
from calwatch.engine.outcomes import Outcomes


@dataclass(frozen=True)
class Paired:
    """One figure of both versions. `low` and `high` bound the candidate's less the champion's."""

    champion: float
    candidate: float
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class VersionComparison:
    champion: str
    candidate: str
    n: int
    """The labelled rows that both scored."""
    log_loss: Paired
    intercept: Paired | None
    """The calibration error in log-odds. Like the AUC, it needs two rows of each outcome."""
    auc: Paired | None
    money: money.Effect | None
    """Of deciding by the candidate."""

    def to_dict(self) -> dict[str, object]:
        return asdict(self) | {"money": self.money and self.money.to_dict()}


def compare_versions(
    names: tuple[str, str], rows: Outcomes, candidate: Floats, rule: money.Rule | None = None
) -> VersionComparison:
    """`rows` has one entry or more, with the champion's probabilities. Its name comes first."""
    champion = rows.probability
    ours, theirs = (measure_sums(rows, p)[0].figures for p in (champion, candidate))
    before, after = ours.log_loss or 0.0, theirs.log_loss or 0.0
    gap = _losses(candidate) - _losses(champion) - (after - before)
    log_loss = _paired(before, after, standard_error(rows, *gap / rows.rows.sum()))
    intercept = auc = None
    if 2 <= ours.positives <= ours.n - 2:
        ranking = compare(rows, champion, candidate)
        auc = _paired(ranking.auc, ranking.other_auc, ranking.error)
    if auc and ours.intercept is not None and theirs.intercept is not None:
        gap = _pull(rows, candidate, theirs.intercept) - _pull(rows, champion, ours.intercept)
        intercept = _paired(ours.intercept, theirs.intercept, standard_error(rows, *gap))
    effect = money.effect(rule, champion, candidate, rows) if rule else None
    return VersionComparison(*names, ours.n, log_loss, intercept, auc, effect)


def _paired(champion: float, candidate: float, error: float) -> Paired:
    gap = candidate - champion
    return Paired(champion, candidate, gap, gap - Z95 * error, gap + Z95 * error)


def _losses(probability: Floats) -> Floats:
    """Each entry's log loss if positive, and if negative."""
    return np.asarray(-np.log(np.clip([probability, 1 - probability], EPSILON, 1 - EPSILON)))


def _pull(rows: Outcomes, probability: Floats, intercept: float) -> Floats:
    """What a unit of weight adds to the intercept at each entry: if positive, and if negative."""
    fitted = expit(np.clip(logit(probability), -FARTHEST, FARTHEST) + intercept)
    return np.array([1 - fitted, -fitted]) / float(rows.rows @ (fitted * (1 - fitted)))
