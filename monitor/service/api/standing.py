"""Where the models stand, and what has happened to them."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query

from calwatch.core.findings import Kind
from calwatch.core.times import clock, instant
from calwatch.decisions.status import status
from calwatch.errors import InputError
from calwatch.service.api.context import AppContext, Json, NamedModel
from calwatch.store import events, models

router = APIRouter(prefix="/v1", tags=["status"])


@dataclass(frozen=True)
class _Search:
    context: AppContext
    kind: Annotated[list[Kind] | None, Query(description="Only these kinds.")] = None
    since: Annotated[str | None, Query(description="Only from this ISO 8601 time.")] = None
    limit: Annotated[int, Query(ge=1, le=10_000, description="Only the latest so many.")] = 1000

    def among(self, model: str | None) -> Json:
        try:
            start = instant(self.since) if self.since else None
        except ValueError as error:
            raise InputError(f"since: {error}") from None
        with self.context.store.read() as connection:
            found = events.search(connection, model, self.kind or (), start, self.limit + 1)
        latest = [event.to_dict() for event in found[-self.limit :]]
        return {"events": latest, "more": len(found) > self.limit}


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
def every_event(search: Annotated[_Search, Depends()]) -> Json:
    """The audit trail, oldest first. `more` says whether `limit` left earlier events out."""
    return search.among(None)


@router.get("/models/{model}/events")
def model_events(model: NamedModel, search: Annotated[_Search, Depends()]) -> Json:
    """One model's audit trail, oldest first."""
    return search.among(model.name)
