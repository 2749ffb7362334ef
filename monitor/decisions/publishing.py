"""Writing the calibrator in force where model servers read it."""

from pathlib import Path
from urllib.parse import quote

from calwatch import calibrators
from calwatch.config import Model
from calwatch.errors import ConfigError, InputError
from calwatch.store import Store, registry
from calwatch.store.models import Checkpoint

_PLACEHOLDER = "{version}"


def publish(store: Store, model: Model) -> None:
    """Write the current version's calibrator, or with {version} in the path every version's."""
    if model.publish is None:
        return
    # Under the model's lock, so that an older calibrator can never overwrite a newer one.
    with store.write(model.name) as connection:
        every = _PLACEHOLDER in str(model.publish)
        versions: list[str | None] = (
            [*registry.versions(connection, model.name)] if every else [None]
        )
        for entry in filter(None, (registry.in_force(connection, model.name, v) for v in versions)):
            document = entry.versioned()
            path = _path(model.publish, entry.version)
            if _content(path) != calibrators.dumps(document):
                _write(path, document, model)


def is_published(model: Model, checkpoint: Checkpoint) -> bool:
    """A quick look, for an idle cycle: does the file hold the calibrator of the last summary?"""
    if model.publish is None or checkpoint.calibrator is None:
        return True
    return checkpoint.calibrator in _content(_path(model.publish, checkpoint.version or ""))


def _path(pattern: Path, version: str) -> Path:
    """The version comes from the data, so it may not name another folder."""
    name = quote(version, safe="") if version.strip(".") else "_" + version
    return Path(str(pattern).replace(_PLACEHOLDER, name))


def _content(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _write(path: Path, document: calibrators.Versioned, model: Model) -> None:
    try:
        calibrators.write(path, document)
    except InputError as error:
        raise ConfigError(f"models.{model.name}.publish: {error}") from None
