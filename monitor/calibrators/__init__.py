"""Calibrators as files, from other libraries, and as SQL. Imports numpy and no more."""

from calwatch.calibrators.documents import Versioned, dumps, loads, read, write
from calwatch.calibrators.probcal import from_probcal
from calwatch.calibrators.sklearn import from_sklearn
from calwatch.calibrators.sql import to_sql
from calwatch.engine.calibrator import Calibrator, UnreachableTargetError, prior_shift

__all__ = [
    "Calibrator",
    "UnreachableTargetError",
    "Versioned",
    "dumps",
    "from_probcal",
    "from_sklearn",
    "loads",
    "prior_shift",
    "read",
    "to_sql",
    "write",
]
