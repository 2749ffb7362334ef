"""A log with weights, counts, subjects and shadow models, and its sums by a plain loop."""

import hashlib
import math
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest

from calwatch.core.times import DAY
from calwatch.rollups.layout import AMOUNT_UNIT, LOGIT_UNIT
from calwatch.store import rollups
from tests.sites import START, portfolio

MATURITY = 3 * DAY
SETTINGS = {"maturity": "3d", "segments": ["channel"]}


def rich_log(seed):
    """Predictions of up to three versions for an id, and positives of which some are corrected."""
    random = np.random.default_rng(seed)
    rows, labels = portfolio(days=10, per_day=30, seed=seed)
    size = len(rows)
    rows["version"] = "v2"
    rows["subject"] = random.choice([None, *(f"é{i}" for i in range(25))], size)
    weights = [0, 1, 1, 2, 0.5, *10 ** random.uniform(-9, 9, 4), *random.uniform(1, 3, 4)]
    rows["sample_weight"] = random.choice(weights, size)
    rows["trials"] = random.choice([1, 1, 2, 50, 10**9], size)
    rows["served"] = rows.score
    labels = labels.drop(columns="label").assign(positives=random.binomial(rows.trials, 0.4))
    corrected = labels[::6].assign(
        positives=random.binomial(rows.trials[::6], 0.5),
        timestamp=labels.timestamp[::6] + pd.Timedelta("5D"),
    )
    shadows = [
        rows.sample(frac=0.4, random_state=random).assign(version=name, score=lambda t: t.score / k)  # noqa: B023
        for k, name in enumerate(["v1", "v3"], 2)
    ]
    return (
        pd.concat([rows, *shadows], ignore_index=True),
        pd.concat([labels[10:], corrected], ignore_index=True),
    )


def expected_sums(predictions, labels, every):
    latest = {row.id: row.positives for row in labels.sort_values("timestamp").itertuples()}
    versions = Counter(predictions.id)
    sums, taken = defaultdict(Counter), set()
    for row in predictions.sort_values(["timestamp", "id"]).itertuples():
        at, weight = row.timestamp.value // 1000, row.sample_weight
        if weight == 0:
            continue
        if not (every or pd.isna(row.subject)):
            phase = int(hashlib.md5(row.subject.encode()).hexdigest()[:15], 16) % MATURITY
            window = row.subject, row.version, (at + phase) // MATURITY
            if window in taken:
                continue
            taken.add(window)
        events, mass = latest.get(row.id, 0), weight * row.trials
        both = {"rows": mass, "count": row.trials, "squares": weight * mass}
        both["logit"] = mass * math.log(row.score / (1 - row.score)) * LOGIT_UNIT
        sums["scores", row.version, at // DAY, row.channel].update(
            both, served=mass, shared=mass * (versions[row.id] > 1)
        )
        sums["due", row.version, (at + MATURITY) // DAY, row.channel].update(
            both,
            positives=weight * events,
            positive_squares=weight**2 * events,
            amount=mass * row.amount * AMOUNT_UNIT,
            wait=mass * 3 * 24 * 60,
        )
    return sums


def assert_sums(site, predictions, labels):
    model = site.config.model("m")
    with site.read() as connection:
        history = rollups.history(connection, model)
        for every in (False, True):
            expected, found = expected_sums(predictions, labels, every), {}
            for kind, version in {key[:2] for key in expected}:
                for period in history.periods(kind):
                    cells = history.tally(kind, version, period, every).by("s0")
                    for i, channel in enumerate(cells.texts["s0"]):
                        key = kind, version, model.period.start(period) // DAY, channel
                        found[key] = {name: values[i] for name, values in cells.sums.items()}
            assert found.keys() == expected.keys()
            for key, sums in expected.items():
                for name, value in sums.items():
                    # Each row's log-odds, amount and wait are rounded to a whole unit.
                    slack = sums["rows"] if name in ("logit", "amount", "wait") else 0
                    slack += 1e-15 * sums["squares" if name == "positive_squares" else "rows"]
                    assert found[key][name] == pytest.approx(value, rel=1e-7, abs=slack), name


def count_table(days=30):
    """Impressions and clicks by day and score, with a shift, and the rows that they stand for."""
    random = np.random.default_rng(0)
    lines = pd.DataFrame(
        [
            (START + pd.Timedelta(days=number), score, random.integers(0, 60), number >= 15)
            for number in range(days)
            for score in (0.05, 0.1, 0.2, 0.2, 0.4, 0.6)
        ],
        columns=["timestamp", "score", "trials", "shifted"],
    )
    lines["positives"] = random.binomial(lines.trials, lines.score + 0.3 * lines.pop("shifted"))
    rows = lines.loc[lines.index.repeat(lines.trials)]
    rows["label"] = (rows.groupby(level=0).cumcount() < rows.positives).astype(int)
    return lines, rows[["timestamp", "score", "label"]].assign(id=range(len(rows)))
