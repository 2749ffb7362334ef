"""Whether repairs do harm on public streams, as they are and cut in other ways."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import calwatch
from benchmarks.quality.streams import print_row
from calwatch.core.times import iso

SETTINGS: dict[str, dict[str, Any]] = {
    "bank_marketing": {"period": "1d", "maturity": "1h"},
    "hotel_bookings": {"period": "1d", "maturity": {"column": "arrival_date", "plus": "14d"}},
    "nycflights13": {"period": "1d", "maturity": "2d"},
    "us_sports_538": {"period": "7d", "maturity": "2d"},
}
CUTS: list[tuple[str, str | None, str | None, dict[str, Any]]] = [
    # The stream, the column to watch and repair by, the rows to keep, and other settings.
    ("bank_marketing", "contact", None, {}),
    ("bank_marketing", "contact", None, {"repair_segments": []}),
    ("bank_marketing", "job", None, {}),
    ("bank_marketing", "contact", None, {"period": "7d"}),
    ("hotel_bookings", "hotel", None, {}),
    ("hotel_bookings", "market_segment", None, {}),
    ("hotel_bookings", "hotel", None, {"period": "7d"}),
    ("nycflights13", "origin", None, {}),
    ("nycflights13", "origin", None, {"repair_segments": []}),
    ("nycflights13", "carrier", None, {}),
    ("nycflights13", "day_part", None, {}),
    ("nycflights13", "origin", None, {"period": "7d"}),
    ("nycflights13", "origin", "timestamp.dt.month >= 7", {}),
    ("nycflights13", "carrier", "origin == 'JFK'", {}),
    ("us_sports_538", "sport", None, {}),
    ("us_sports_538", None, "sport == 'mlb'", {}),
    ("us_sports_538", None, "sport == 'nba'", {}),
]


def report(folder: Path) -> None:
    print("\nPublic streams: log loss of the probabilities in force at each prediction's time")
    print_row("", ["log loss", "over raw", "worst segment", "incidents", "changes", "first alarm"])
    for name, column, keep, other in CUTS:
        predictions = pd.read_parquet(folder / name / "predictions.parquet")
        predictions = predictions.query(keep) if keep else predictions
        labels = pd.read_parquet(folder / name / "labels.parquet")
        columns = [column] if column else []
        settings = {**SETTINGS[name], "segments": columns, "repair_segments": columns, **other}
        replay = calwatch.replay(predictions, labels[labels.id.isin(predictions.id)], **settings)
        (model,) = replay.models
        alarms = [event.time for event in replay.events if event.kind == "drift"]
        changes = sum(event.kind in ("promoted", "rolled_back") for event in replay.events)
        losses = [f"{model.log_loss:.4f}", f"{model.log_loss / model.raw_log_loss:.4f}"]
        served = pd.DataFrame({"id": model.rows.ids, "probability": model.rows.probability})
        rows = served.merge(predictions, on="id").merge(labels[["id", "label"]], on="id")
        losses.append(f"{_worst_segment(rows, column):.4f}")
        first = iso(alarms[0])[:10] if alarms else "none"
        note = ", ".join(filter(None, [keep, *(f"{key} {value}" for key, value in other.items())]))
        label = f"{name} by {column}" if column else name
        print_row(label, [*losses, len(alarms), changes, first, f"  {note}"])


def _worst_segment(rows: pd.DataFrame, column: str | None) -> float:
    """The highest ratio of the log loss to the raw scores' among the column's values."""
    chances = rows[["probability", "score"]]
    losses = -np.log(chances.where(rows.label == 1, 1.0 - chances, axis=0))
    totals = losses.groupby(rows[column] if column else np.zeros(len(rows))).sum()
    return float((totals.probability / totals.score).max())
