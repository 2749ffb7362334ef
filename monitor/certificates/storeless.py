"""Checking certificates that are in hand, with no ledger."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from calwatch.certificates.checking import CheckedCertificate, Checker, Masterscale
from calwatch.certificates.columns import bands_of
from calwatch.certificates.records import Certificate, RefusedRecord
from calwatch.errors import InputError

CheckedRecord = CheckedCertificate | RefusedRecord


def check(records: Iterable[Certificate | RefusedRecord], checker: Checker) -> list[CheckedRecord]:
    """An outcome for each record, in order. It is an error if every one was refused."""
    found = [r._replace(original=None) if isinstance(r, Certificate) else r for r in records]
    sound = [record for record in found if isinstance(record, Certificate)]
    if found and not sound:
        raise nothing_usable([r for r in found if isinstance(r, RefusedRecord)], len(found))
    if not checker.masterscale.bands:
        checker = replace(checker, masterscale=Masterscale(bands_of(sound)))
    verdicts = checker.check(sound)
    return [record if isinstance(record, RefusedRecord) else next(verdicts) for record in found]


def nothing_usable(refusals: Sequence[RefusedRecord], count: int) -> InputError:
    more = f" (and {count - 1:,} more refused)" if count > 1 else ""
    return InputError(f"{refusals[0]}{more}; no certificate could be read")


def read_masterscale(path: Path) -> Masterscale:
    """probcal's Masterscale JSON, or an object of each grade's [lo, hi]."""
    try:
        document = json.loads(path.read_bytes())
        bands = document["params"]["bands"] if "probcal_schema" in document else document
        return Masterscale(tuple((name, float(lo), float(hi)) for name, (lo, hi) in bands.items()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError(
            f'{path}: not a masterscale; give probcal\'s JSON, or {{"A": [0, 0.01], "B": ...}}'
        ) from None
