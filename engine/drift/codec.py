"""Frozen records to plain JSON and back, by their type annotations."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats

_hints = cache(get_type_hints)


def encode(value: Any) -> Any:
    if isinstance(value, Calibrator):
        return value.to_dict()
    if isinstance(value, np.ndarray):
        return value.tolist()
    if is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    return value


def decode(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if kind is Calibrator:
        return Calibrator.from_dict(value)
    if kind == Floats:
        return np.array(value, dtype=np.float64)
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: decode(_hints(kind)[name], item) for name, item in value.items()})
    if origin is UnionType:
        return decode(next(a for a in arguments if a is not NoneType), value)
    if origin is Mapping:
        return {key: decode(arguments[1], item) for key, item in value.items()}
    if origin is tuple:
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return tuple(map(decode, kinds, value))
    return value
