"""The state of the labels as the JSON that the store keeps."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter

from calwatch.engine.labels.state import LabelState

SCHEMA = 2

_Document = dict[str, Any]


def dump(state: LabelState) -> _Document:
    return {"schema": SCHEMA, **_adapter().dump_python(state, mode="json")}


def load(document: _Document) -> LabelState:
    if (schema := document.get("schema", 1)) not in (1, SCHEMA):
        raise ValueError(f"the labels' state has schema {schema!r}; this release reads {SCHEMA}")
    return _adapter().validate_python(document if schema == SCHEMA else _from_schema_1(document))


@cache
def _adapter() -> TypeAdapter[LabelState]:
    return TypeAdapter(LabelState)


def _from_schema_1(document: _Document) -> _Document:
    if not (old := document["state"]):
        return {}
    gaps, predictions = old["flow"]["losses"], old["predictions"]
    spellings = {column: () for column, _ in predictions.get("spellings", ())}
    return {
        "period": old["period"],
        "deliveries": old["pulse"] | {"count": old["pulse"]["deliveries"]},
        "flow": old["flow"] | {"gaps": gaps | {"shortfall": gaps["debt"]}},
        "readiness": old["release"],
        "predictions": predictions | {"spellings": spellings},
        "accepting": document["accepting"],
    }
