"""The calibrator in force, its history, and what a person can do about it."""

import hashlib
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, ConfigDict, Field

from calwatch.calibrators import to_sql
from calwatch.config import Model
from calwatch.core.events import Event
from calwatch.core.times import clock
from calwatch.decisions.acts import Act
from calwatch.decisions.publishing import starting_entry
from calwatch.service.api.context import AppContext, Context, Json, NamedModel, Version
from calwatch.store import registry

router = APIRouter(prefix="/v1/models/{model}", tags=["calibrators"])

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class Signed(BaseModel):
    """Who acts and why, for the audit trail."""

    model_config = ConfigDict(extra="forbid")

    by: Name = "api"
    reason: Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")] = ""


class Approval(Signed):
    fingerprint: Name = Field(description="The challenger's, or its first 8 or more characters.")
    version: Name | None = None


class Rollback(Signed):
    fingerprint: Name | None = Field(
        default=None, description="By default the previous calibrator."
    )
    version: Name | None = None


@router.get("/calibrator", responses={304: {"description": "It has not changed"}})
def calibrator_in_force(
    context: AppContext,
    model: NamedModel,
    version: Version = None,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """The document that `calwatch.serving.LiveCalibrator` follows."""
    entry = _in_force(context, model, version)
    # Not the fingerprint alone: two versions can have the same calibrator.
    identity = f"{entry.calibrator.fingerprint()} {entry.version}"
    tag = f'"{hashlib.sha256(identity.encode()).hexdigest()[:32]}"'
    headers = {"ETag": tag, "Cache-Control": "private, no-cache"}
    if tag in if_none_match or if_none_match == "*":
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers=headers)
    return JSONResponse(entry.versioned().to_dict(), headers=headers)


@router.get("/calibrator/sql", response_class=PlainTextResponse)
def calibrator_as_sql(
    context: AppContext,
    model: NamedModel,
    version: Version = None,
    dialect: str = "standard",
    score: Name = "score",
) -> str:
    """As `calwatch calibrators export --sql`."""
    return to_sql(_in_force(context, model, version).calibrator, score, dialect) + "\n"


@router.get("/calibrators")
def calibrator_history(context: AppContext, model: NamedModel, version: str | None = None) -> Json:
    """Those that have been in force, oldest first; of every version unless one is named."""
    with context.store.read() as connection:
        entries = registry.entries(connection, model.name, version)
    latest = {entry.version: entry for entry in entries}
    return {"calibrators": [e.to_dict() | {"in_force": latest[e.version] is e} for e in entries]}


@router.post("/approve")
def approve(context: AppContext, model: NamedModel, body: Approval) -> Json:
    """Promote the challenger that waits. 409 if another has replaced it."""
    return _answer(_act(context, model, body, body.version).approve(body.fingerprint))


@router.post("/rollback")
def rollback(context: AppContext, model: NamedModel, body: Rollback | None = None) -> Json:
    """Return to an earlier calibrator, and pause repairs. Name one to make a retry harmless."""
    body = body or Rollback()
    return _answer(_act(context, model, body, body.version).roll_back(body.fingerprint))


@router.post("/pause")
def pause(context: AppContext, model: NamedModel, body: Signed | None = None) -> Json:
    """Hold repairs. The model is still watched."""
    return _answer(_act(context, model, body or Signed()).pause())


@router.post("/resume")
def resume(context: AppContext, model: NamedModel, body: Signed | None = None) -> Json:
    """Release repairs."""
    return _answer(_act(context, model, body or Signed()).resume())


def _in_force(context: Context, model: Model, version: str | None) -> registry.Entry:
    with context.store.read() as connection:
        entry = registry.in_force(connection, model.name, version)
        if entry is None and version:
            entry = starting_entry(connection, model, version)
    if entry is None:
        remedy = "it gets one when a cycle first judges its predictions, or by import"
        raise HTTPException(HTTPStatus.NOT_FOUND, f"{model.name} has no calibrator; {remedy}")
    return entry


def _act(context: Context, model: Model, body: Signed, version: str | None = None) -> Act:
    return Act(context.store, context.config, model, clock(), body.by, body.reason, version)


def _answer(events: list[Event]) -> Json:
    return {"events": [event.to_dict() for event in events]}
