"""The former names of `engine.outcomes`, until the drift engine has moved to it."""

from calwatch.engine.outcomes import BINS_PER_LOGIT, MISSING, SCORE_FLOOR, Column, Segment
from calwatch.engine.outcomes import Outcomes as Sums

__all__ = ["BINS_PER_LOGIT", "MISSING", "SCORE_FLOOR", "Column", "Segment", "Sums"]
