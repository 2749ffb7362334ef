"""The drift state as the JSON that the store keeps."""

from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from calwatch.engine.drift.state import DriftState

SCHEMA = 2

_Document = dict[str, Any]
_RENAMED = {"churn": "recent_changes", "volume": "usual_rows", "exposure": "recent_loss"}


def dump(state: DriftState) -> _Document:
    return {"schema": SCHEMA, **_adapter().dump_python(state, mode="json")}


def load(document: _Document) -> DriftState:
    if (schema := document.get("schema")) not in (1, SCHEMA):
        raise ValueError(f"the drift state has schema {schema!r}; this release reads {SCHEMA}")
    state = _adapter().validate_python(document if schema == SCHEMA else _from_schema_1(document))
    return replace(state, level=state.level.upgraded())


@cache
def _adapter() -> TypeAdapter[DriftState]:
    return TypeAdapter(DriftState)


def _from_schema_1(old: _Document) -> _Document:
    new = {_RENAMED.get(key, key): value for key, value in old.items()}
    earlier = [each["calibrator"] for each in old["rivals"]]
    new["previous"] = next((each for each in earlier[::-1] if each != old["calibrator"]), None)
    new["incidents"] = [each | {"recovery": each["healing"]} for each in old["incidents"]]
    if trial := old["trial"]:
        record = trial["score"] if trial["score"]["rows"] else {}
        new["trial"] = trial | {"families": trial["accused"], "record": record}
    if proposal := old["proposal"]:
        told = proposal["details"]
        rows = told["tested_on"]["rows"]
        record = told["tested_on"] | {
            "gain": told["evidence_nats"],
            "region_gain": told["decision_region_nats"],
            "loss": told["log_loss_after"] * rows,
            "loss_in_force": told["log_loss_before"] * rows,
        }
        challenger = proposal | told | (told["fitted_on"] or {})
        new["proposal"] = proposal | {"challenger": challenger, "record": record}
    return new
