"""How integer tallies hold sample weights, subjects and versions that share ids.

A weight is a power of two, which is the key `scale`, times a factor near 1. The factor goes into
the sums in fixed point, so weights of any size add exactly. A weight of 1 has the scale PLAIN,
in which the sums are plain counts. A tally leaves out each of these columns while it says nothing.
"""

from collections.abc import Sequence

import numpy as np

from calwatch.engine.tally import Tally, add

PLAIN = 0
SCALE_OF_ONE = 2048
"""The scale of the other weights near 1. No float's exponent reaches down from it to PLAIN."""
WEIGHT_UNIT = 2**26
"""Factors are summed as multiples of 1 / WEIGHT_UNIT, which leaves room for 6e10 in one entry."""

OPTIONAL_KEYS = {"counted": 1, "scale": PLAIN}
"""Each with its value where it is left out."""
SAMPLING_SUMS = {"count": "rows", "squares": "rows", "positive_squares": "positives"}
"""These are 0 in the scale PLAIN, where each would equal the sum that it is listed with."""
OPTIONAL_SUMS = (*SAMPLING_SUMS, "shared", "positive_logit")

_IN_WEIGHT_UNITS = ("rows", "positives", "served", "late", "shared")


def total(tallies: Sequence[Tally]) -> Tally:
    """The sum of tallies, whichever optional columns each has, by the first one's other keys."""
    keys = [key for key in OPTIONAL_KEYS if any(key in tally.keys for tally in tallies)]
    sums = [name for name in OPTIONAL_SUMS if any(name in tally.sums for tally in tallies)]
    return trimmed(add([_with(tally, keys, sums) for tally in tallies]))


def trimmed(tally: Tally) -> Tally:
    """Without the optional columns that say nothing."""
    keys = {
        key: values
        for key, values in tally.keys.items()
        if key not in OPTIONAL_KEYS or (values != OPTIONAL_KEYS[key]).any()
    }
    sums = {name: v for name, v in tally.sums.items() if name not in OPTIONAL_SUMS or v.any()}
    return Tally(keys, sums, tally.texts)


def logged(tally: Tally) -> np.ndarray:
    """How many rows of the log each entry has, whatever their weights."""
    if "scale" not in tally.keys:
        return tally["rows"]
    return np.where(tally["scale"] == PLAIN, tally["rows"], tally.sums.get("count", 0))


def population(tally: Tally, sums: Sequence[str], every: bool) -> Tally:
    """These weighted sums of the counted rows, or of `every` row, without the optional keys."""
    if "counted" in tally.keys and not every:
        tally = tally.where(tally["counted"] == 1)
    stored = _with(tally, (), [name for name in sums if name in OPTIONAL_SUMS]).sums
    if "scale" in tally.keys:
        plain = tally["scale"] == PLAIN
        power = np.ldexp(1.0, np.where(plain, 0, tally["scale"] - SCALE_OF_ONE))
        unit = np.where(plain, 1.0, power / WEIGHT_UNIT)
        factors = dict.fromkeys(_IN_WEIGHT_UNITS, unit)
        factors |= {"count": np.ones(len(tally)), "squares": unit * power}
        factors["positive_squares"] = factors["squares"]
        weighted = {
            name: np.where(plain, stored[SAMPLING_SUMS.get(name, name)], stored[name])
            * factors.get(name, power)
            for name in sums
        }
    else:
        weighted = {name: stored[SAMPLING_SUMS.get(name, name)] for name in sums}
    keys = {key: values for key, values in tally.keys.items() if key not in OPTIONAL_KEYS}
    found = Tally(keys, weighted, tally.texts)
    return found if len(keys) == len(tally.keys) else found.by(*keys)


def _with(tally: Tally, keys: Sequence[str], sums: Sequence[str]) -> Tally:
    """With these optional columns, last and in this order."""
    own_keys = {key: v for key, v in tally.keys.items() if key not in keys}
    own_sums = {name: v for name, v in tally.sums.items() if name not in sums}
    size = len(tally)
    return Tally(
        own_keys | {key: tally.keys.get(key, np.full(size, OPTIONAL_KEYS[key])) for key in keys},
        own_sums | {name: tally.sums.get(name, np.zeros(size, np.int64)) for name in sums},
        tally.texts,
    )
