"""A monitored model's versions against its champion, on the rows that both scored."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from calwatch.decisions.model_state import ModelState
from calwatch.engine.measures.versions import VersionComparison, compare_versions
from calwatch.engine.outcomes import Outcomes
from calwatch.ingest.pairs import Pairs

PairsOf = Callable[[str, str], Iterable[Pairs]]
"""The common rows of two versions, in batches."""


def compare(state: ModelState, pairs_of: PairsOf) -> Iterator[VersionComparison]:
    """By their raw scores, as each version's calibrator has changed along the way."""
    for version in sorted(state.lines.keys() - {state.version}):
        if batches := [vars(batch).values() for batch in pairs_of(state.version, version)]:
            pairs = Pairs(*map(np.concatenate, zip(*batches, strict=True)))
            subject = np.unique(pairs.subject, return_inverse=True)[1]
            rows = Outcomes(
                pairs.first,
                None,
                pairs.events,
                scale="probability",
                amount=pairs.amount,
                subject=subject,
            ).counting(pairs.trials, pairs.events, pairs.sample_weight)
            if (real := rows.rows > 0).any():
                names, rule = (state.version, version), state.model.money
                yield compare_versions(names, rows.where(real), pairs.second[real], rule)
