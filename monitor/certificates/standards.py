"""What the registry says that a model's certificates are judged by, and were made by."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlalchemy import Connection, select

from calwatch.certificates.book import Standard
from calwatch.certificates.provenance import Makers
from calwatch.engine.calibrator import Calibrator
from calwatch.store import registry
from calwatch.store.schema import tracks

if TYPE_CHECKING:
    from calwatch.config import Model


def registered(connection: Connection, model: str) -> Standard | None:
    """The calibrators of the serving versions; None until the model has any calibrator."""
    known = registry.versions(connection, model)
    if not known:
        return None
    retired = _retired(connection, model)
    entries = (registry.in_force(connection, model, v) for v in known if v not in retired)
    # A stored certificate names no version only if it came before any was known.
    return Standard({entry.version: entry.calibrator for entry in entries if entry}, known[0])


def in_force(connection: Connection, model: "Model") -> Standard:
    """As `registered`, with the configured calibrator until the first cycle has run."""
    return registered(connection, model.name) or Standard.only(starting(model))


def after_change(connection: Connection, model: str, version: str, new: Calibrator) -> Standard:
    """What holds once a version has a new calibrator. A retired version stays retired."""
    if (standard := registered(connection, model)) is None:
        return Standard.only(new, version)
    if version in _retired(connection, model):
        return standard
    return replace(standard, calibrators={**standard.calibrators, version: new})


def makers(connection: Connection, model: "Model", *more: Calibrator) -> Makers:
    known = [entry.calibrator for entry in registry.entries(connection, model.name)]
    return Makers([*(known or [starting(model)]), *more])


def _retired(connection: Connection, model: str) -> set[str]:
    """The versions that made no prediction in the model's latest two periods."""
    query = select(tracks.c.version, tracks.c.track["last"].as_integer())
    rows = connection.execute(query.where(tracks.c.model == model).order_by(tracks.c.generation))
    last = {version: period for version, period in rows}  # noqa: C416
    return {version for version, period in last.items() if period < max(last.values()) - 1}


def starting(model: "Model") -> Calibrator:
    from calwatch.calibrators import read

    if model.calibrator is None:
        return Calibrator()
    column = model.repair_segments[0] if len(model.repair_segments) == 1 else None
    return read(model.calibrator, segment_column=column).calibrator
