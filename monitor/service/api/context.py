"""What a route is handed: the store, the config, and the model that its path names."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request

from calwatch.config import Config, Model
from calwatch.errors import InputError
from calwatch.service.api.uploads import Uploads
from calwatch.store import Store

Json = dict[str, Any]
"""The body of an answer."""


@dataclass(frozen=True)
class Context:
    store: Store
    config: Config
    uploads: Uploads


# These are async only so that FastAPI does not send them to a thread.
async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


AppContext = Annotated[Context, Depends(_context)]


async def _model(model: str, context: AppContext) -> Model:
    try:
        return context.config.model(model)
    except InputError as error:
        raise HTTPException(HTTPStatus.NOT_FOUND, str(error)) from None


NamedModel = Annotated[Model, Depends(_model)]
Version = Annotated[str | None, Query(description="A model version; by default the current one.")]
