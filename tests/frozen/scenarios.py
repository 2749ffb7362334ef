"""Seeded replays that between them reach most of the decisions.

After a deliberate change to the decisions, record them again and read the diff:

    python -m tests.frozen.scenarios
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import calwatch
from benchmarks.label_streams import chargebacks
from calwatch.engine.logodds import expit
from tests.sites import START

FOLDER = Path(__file__).parent
PROBES = [0.005, 0.03, 0.1, 0.3, 0.7]
CHANNELS = ["app", "shop", "web"]


def stream(seed, truth, *, periods=70, rows=800, days=1, shocks=0.0, versions=None, **settings):
    """`truth(z, t, app)` gives the true log-odds from the raw ones, the period and the channel."""
    random = np.random.default_rng(seed)
    at = np.sort(random.uniform(0, periods, periods * rows))
    z, t = random.normal(-2.2, 1.1, len(at)), at.astype(int)
    channel = random.choice(CHANNELS, len(at), p=[0.3, 0.2, 0.5])
    true = truth(z, t, channel == "app") + random.normal(0, shocks, periods)[t]
    table = pd.DataFrame(
        {
            "id": np.arange(len(at)),
            "timestamp": (START + pd.to_timedelta(at * days, unit="D")).floor("s"),
            "score": expit(z),
            "label": random.random(len(at)) < expit(true),
            "channel": channel,
            **({"version": versions(t)} if versions else {}),
        }
    )
    settings = {"maturity": "1d", "segments": ["channel"], **settings}
    return calwatch.replay(table, period=f"{days}d", **settings)


def late(rows, until):
    return calwatch.replay(*rows.frames(until), maturity="30d", unlabelled="negative")


def fraud(seed, **change):
    return chargebacks(seed, 130, 1500, mean_logit=-3.2, mean_delay=7.0, change_at=70, **change)


SCENARIOS = {
    "quiet": lambda: stream(1, lambda z, t, app: z),
    "step": lambda: stream(2, lambda z, t, app: z + 0.6 * (t >= 35)),
    "spell": lambda: stream(3, lambda z, t, app: z - 0.8 * ((t >= 25) & (t < 50)), periods=90),
    "slope": lambda: stream(4, lambda z, t, app: z - 0.45 * (z + 2) * (t >= 30)),
    "bump": lambda: stream(
        5,
        lambda z, t, app: z + 0.7 * ((z > -2.2) & (z < -1.4) & (t >= 30)),
        decision_region=[0.1, 0.2],
    ),
    "segment_repaired": lambda: stream(
        6, lambda z, t, app: z + 0.9 * app * (t >= 30), repair_segments=["channel"]
    ),
    "segment_watched": lambda: stream(7, lambda z, t, app: z + 0.9 * app * (t >= 30)),
    "step_under_shocks": lambda: stream(
        8, lambda z, t, app: z + 0.7 * (t >= 60), periods=110, shocks=0.3
    ),
    "season": lambda: stream(
        9, lambda z, t, app: z + 0.45 * np.sin(2 * np.pi * t / 52), periods=110, days=7
    ),
    "approval": lambda: stream(10, lambda z, t, app: z + 0.7 * (t >= 35), max_shift=0.3),
    "new_version": lambda: stream(
        11, lambda z, t, app: z + 0.7 * (t >= 40), versions=lambda t: np.where(t < 40, "v1", "v2")
    ),
    "late_labels": lambda: late(fraud(12, shift=0.6), 130),
    "dead_feed": lambda: late(fraud(13).backfilled(70, 85), 130),
}


def record(replay):
    """What was decided, without its wording."""
    events = [event.to_dict() for event in replay.events]
    keys = ("time", "kind", "cause", "segment", "version", "onset", "size")
    return {
        "events": [{key: _rounded(e[key]) for key in keys if e.get(key)} for e in events],
        "calibrators": [
            {channel: _rounded(_served(entry.calibrator, channel)) for channel in CHANNELS}
            for entry in replay.models[0].judge.state.entries[1:]
        ],
    }


def _served(calibrator, channel):
    return calibrator.for_segment({"channel": channel}).predict_proba(PROBES).tolist()


def _rounded(value):
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    return round(value, 5) if isinstance(value, float) else value


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        parts = (
            f'"{key}": [\n' + ",\n".join(map(json.dumps, items)) + "\n]"
            for key, items in record(scenario()).items()
        )
        (FOLDER / f"{name}.json").write_text("{" + ",\n".join(parts) + "}\n")
