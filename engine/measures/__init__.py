"""How well probabilities match outcomes: exactly from rows, or closely from roll-ups."""

from calwatch.engine.measures.figures import Bucket, Figures
from calwatch.engine.measures.intervals import jeffreys, wilson
from calwatch.engine.measures.segments import Measured, measure_rows, measure_sums

__all__ = ["Bucket", "Figures", "Measured", "jeffreys", "measure_rows", "measure_sums", "wilson"]
