"""`check`: how well the rows of a file or frame are calibrated, with no config or store."""

from pathlib import Path

from calwatch.analysis.checking.coverage import evidence
from calwatch.analysis.checking.joining import join, source_name
from calwatch.analysis.checking.measuring import measure
from calwatch.analysis.checking.result import Check, Result
from calwatch.analysis.checking.settings import CheckSettings
from calwatch.tables import Source

__all__ = ["Check", "Result", "check"]


def check(predictions: Source, labels: Source | None = None, **given: object) -> Check:
    """Measure calibration overall, by segment and by period. `calwatch.check` has the keywords."""
    settings = CheckSettings.of("check", **given)
    timed = bool(settings.period) or settings.due_by_timestamp
    found = evidence(join(predictions, labels, settings, timed=timed), settings)
    name = Path(source_name(predictions, "predictions")).name
    return measure(name, *found, settings, settings.period)
