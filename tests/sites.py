"""A deployment in a folder, and simulated rows to feed it."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-01-05", tz="UTC")


def day(number):
    return (START + pd.Timedelta(days=number)).isoformat()


def portfolio(days=60, per_day=400, shift=0.0, shift_from=30, seed=0, prefix="p"):
    """Predictions, calibrated until a log-odds shift, and their labels up to a day later."""
    random = np.random.default_rng(seed)
    size = days * per_day
    at = np.sort(random.uniform(0, days, size))
    logit = random.normal(-1.8, 1.0, size)
    truth = 1 / (1 + np.exp(-(logit + shift * (at >= shift_from))))

    def stamps(offsets):
        return (START + pd.to_timedelta(offsets, unit="D")).floor("s")

    ids = [f"{prefix}{i}" for i in range(size)]
    predictions = pd.DataFrame(
        {
            "id": ids,
            "timestamp": stamps(at),
            "score": 1 / (1 + np.exp(-logit)),
            "channel": random.choice(["web", "app", "shop"], size),
            "country": random.choice(["DE", "FR", "NA", "US"], size),
            "amount": random.lognormal(4, 1, size).round(2),
        }
    )
    label = (random.random(size) < truth).astype("int8")
    labels = pd.DataFrame(
        {"id": ids, "label": label, "timestamp": stamps(at + random.random(size))}
    )
    return predictions, labels


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value)


@dataclass
class Site:
    folder: Path
    store_url: str

    def configure(self, top=None, **settings):
        """Write calwatch.toml with one model, `m`. A setting of None leaves its key out."""
        model = {"predictions": "inbox/p*", "labels": "inbox/l*", "maturity": "1d"} | settings
        model = {key: value for key, value in model.items() if value is not None}
        top = dict(top or {})
        document = {"store": self.store_url, **top, "models": {"m": model, **top.get("models", {})}}
        text = "".join(f"{key} = {toml(value)}\n" for key, value in document.items())
        (self.folder / "calwatch.toml").write_text(text)
        return self

    @property
    def config(self):
        from calwatch.config import load

        return load(self.folder / "calwatch.toml")

    def drop(self, name, rows):
        """Put a frame, or a file's text, in the inbox."""
        path = self.folder / "inbox" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(rows, str):
            path.write_text(rows)
        elif path.suffix == ".parquet":
            rows.to_parquet(path)
        else:
            rows.to_csv(path, index=False)
        return path

    def feed(self, predictions, labels, tag=""):
        self.drop(f"p{tag}.parquet", predictions)
        self.drop(f"l{tag}.parquet", labels)
        return self

    @contextmanager
    def store(self):
        from calwatch.store import Store

        with Store(self.config.store) as store:
            yield store

    @contextmanager
    def read(self):
        with self.store() as store, store.read() as connection:
            yield connection

    def cycle(self, now, live=False, failing=()):
        """Run a cycle at a day's number or an ISO time, and return its events.

        A `live` one is the daemon's: it takes that time for the present, and waits for deliveries.
        """
        from calwatch.core.times import instant
        from calwatch.cycle import run_cycle

        at = instant(now if isinstance(now, str) else day(now))
        with self.store() as store, patch("calwatch.cycle.clock", lambda: at):
            cycle = run_cycle(store, self.config, None if live else at)
        assert set(cycle.failures) == set(failing), cycle.failures
        return list(cycle.events)

    def status(self, model="m"):
        from calwatch.core.times import clock
        from calwatch.decisions.status import status

        with self.read() as connection:
            return status(connection, self.config, clock())[model].to_dict()

    def rollups(self):
        from calwatch.store.schema import rollups

        with self.read() as connection:
            return connection.execute(rollups.select().order_by("model", "kind", "period")).all()
