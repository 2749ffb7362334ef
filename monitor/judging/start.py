"""The calibrator that a model's config starts it from."""

from calwatch.engine.findings import Finding
from calwatch.errors import ConfigError, InputError
from calwatch.judging.dossier import Dossier, Occasion


def take_configured(dossier: Dossier, now: int) -> None:
    """Put the configured calibrator in force, unless it has been before."""
    model = dossier.model
    if model.calibrator is None:
        return
    try:
        given = model.starting_calibrator()
    except InputError as error:
        raise ConfigError(f"models.{model.name}.calibrator: {error}") from None
    if any(entry.calibrator == given.calibrator for entry in dossier.entries):
        return
    version = given.model_version or dossier.version
    if dossier.in_force(version) is None:
        dossier.begin(version, given.calibrator, now)
    else:
        why = Finding("promoted", "import", f"The config names {model.calibrator.name}.")
        dossier.impose(version, given.calibrator, "import", why, Occasion(now, now, "config"))
