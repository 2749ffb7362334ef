"""Versions that score the same ids: which is the champion, and how the others compare."""

from collections.abc import Iterator

import numpy as np

from calwatch.analysis.checking.rows import JoinedOutcomes
from calwatch.core.wording import count
from calwatch.engine.measures.versions import Paired, VersionComparison, compare_versions
from calwatch.engine.money import Rule


def compare(
    rows: JoinedOutcomes, champion: str | None, rule: Rule | None
) -> tuple[tuple[VersionComparison, ...], JoinedOutcomes]:
    """Each version against the champion, and the rows without the others' scores for its ids."""
    if rows.key is None or champion is None:
        return (), rows
    own = np.flatnonzero(rows.inside((("version", champion),)))
    place = np.full(rows.key.max(initial=0) + 1, -1)
    place[rows.key[own]] = own
    shadow = place[rows.key] >= 0
    shadow[own] = False
    found = []
    for version in rows.columns["version"].values:
        if (theirs := shadow & rows.inside((("version", version),))).any():
            common = rows.take(place[rows.key[theirs]])
            found.append(
                compare_versions((champion, version), common, rows.probability[theirs], rule)
            )
    return tuple(found), rows.where(~shadow)


def title(found: VersionComparison) -> str:
    candidate, champion = (name or "(no version)" for name in (found.candidate, found.champion))
    return f"{candidate} against the champion {champion}, on {count(found.n, 'common row')}"


def table(found: VersionComparison) -> Iterator[list[str]]:
    """For each figure: its name, both values, their difference, its interval and its meaning."""
    figures: list[tuple[str, Paired | None, tuple[str, str]]] = [
        ("Log loss", found.log_loss, ("better", "worse")),
        ("Calibration error", found.intercept, ("predicts more events", "predicts fewer events")),
        ("AUC", found.auc, ("worse", "better")),
    ]
    for name, pair, (lower, higher) in figures:
        if pair:
            values = f"{pair.champion:.4f}", f"{pair.candidate:.4f}", f"{pair.difference:+.4f}"
            word = lower if pair.high < 0 else higher if pair.low > 0 else "no difference shown"
            yield [name, *values, f"{pair.low:+.4f} to {pair.high:+.4f}", word]
