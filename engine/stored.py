"""Annotations with which pydantic's `TypeAdapter` turns the engine's state into JSON and back."""

from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats

StoredFloats = Annotated[
    Floats,
    PlainValidator(lambda values: np.array(values, dtype=np.float64)),
    PlainSerializer(lambda array: array.tolist()),
]
StoredCalibrator = Annotated[
    Calibrator, PlainValidator(Calibrator.from_dict), PlainSerializer(Calibrator.to_dict)
]
