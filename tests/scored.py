"""A table of scored and labelled rows, for the tests of check, gate and init."""

import numpy as np
import pandas as pd

from calwatch.engine.logodds import expit


def scored(rows, error=lambda table: 0.0, *, seed=0, centre=-2.5):
    """Sixty days of rows. `error` gives the log-odds by which outcomes exceed the scores."""
    rng = np.random.default_rng(seed)
    z = rng.normal(centre, 1.2, rows)
    seconds = pd.to_timedelta(np.sort(rng.integers(0, 60 * 86_400, rows)), unit="s")
    table = pd.DataFrame(
        {
            "id": np.arange(rows).astype(str),
            "timestamp": pd.Timestamp("2026-01-01", tz="UTC") + seconds,
            "score": expit(z),
            "channel": rng.choice(["app", "web"], rows),
            "country": rng.choice(["DE", "NA", None], rows),
        }
    )
    return table.assign(label=(rng.random(rows) < expit(z + error(table))).astype(int))


def apart(table, days=1):
    """As predictions, and labels that come `days` later."""
    labels = table[["id", "label"]].assign(timestamp=table.timestamp + pd.to_timedelta(days, "D"))
    return table.drop(columns="label"), labels.sample(frac=1, random_state=0)
