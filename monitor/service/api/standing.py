"""Where the models stand, and what has happened to them."""

from typing import Annotated

from fastapi import APIRouter, Query

from calwatch.core.findings import Kind
from calwatch.core.times import clock, instant
from calwatch.decisions.status import status
from calwatch.errors import InputError
from calwatch.service.api.context import AppContext, Context, Json, NamedModel
from calwatch.store import events, models

router = APIRouter(prefix="/v1", tags=["status"])

Kinds = Annotated[list[Kind] | None, Query(description="Only these kinds.")]
Since = Annotated[str | None, Query(description="Only from this ISO 8601 time.")]
Limit = Annotated[int, Query(ge=1, le=10_000, description="Only the latest so many.")]


@router.get("/status")
def every_status(context: AppContext) -> Json:
    """As `calwatch status --json`."""
    with context.store.read() as connection:
        found = status(connection, context.config, clock())
    return {"models": {name: model.to_dict() for name, model in found.items()}}


@router.get("/models/{model}/status")
def model_status(context: AppContext, model: NamedModel) -> Json:
    """One model's counts, state, calibrator, challenger and open incidents."""
    with context.store.read() as connection:
        return status(connection, context.config, clock(), model.name)[model.name].to_dict()


@router.get("/models/{model}/figures")
def model_figures(context: AppContext, model: NamedModel) -> Json:
    """Recent calibration under the calibrator in force, for every segment and bucket."""
    with context.store.read() as connection:
        return {"versions": models.figures(connection, model.name)}


@router.get("/events")
def every_event(
    context: AppContext, kind: Kinds = None, since: Since = None, limit: Limit = 1000
) -> Json:
    """The audit trail, oldest first. `more` says whether `limit` left earlier events out."""
    return _search(context, None, kind, since, limit)


@router.get("/models/{model}/events")
def model_events(
    context: AppContext,
    model: NamedModel,
    kind: Kinds = None,
    since: Since = None,
    limit: Limit = 1000,
) -> Json:
    """One model's audit trail, oldest first."""
    return _search(context, model.name, kind, since, limit)


def _search(
    context: Context, model: str | None, kinds: list[Kind] | None, since: str | None, limit: int
) -> Json:
    try:
        start = instant(since) if since else None
    except ValueError as error:
        raise InputError(f"since: {error}") from None
    with context.store.read() as connection:
        found = events.search(connection, model, kinds or (), start, limit + 1)
    return {"events": [event.to_dict() for event in found[-limit:]], "more": len(found) > limit}
