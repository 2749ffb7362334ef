"""What a model's config does to its calibrator."""

from calwatch.decisions.dossier import Dossier, Occasion
from calwatch.engine.findings import Finding
from calwatch.errors import ConfigError, InputError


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


def drop_forbidden_offsets(dossier: Dossier, now: int) -> None:
    """Once a column is out of `repair_segments`, no repair may price by it any longer."""
    for version in dict.fromkeys(entry.version for entry in dossier.entries):
        entries = dossier.history_of(version)
        given = (entry.calibrator for entry in entries if entry.origin in ("start", "import"))
        allowed = {*dossier.model.repair_segments, *(name for c in given for name in c.offsets)}
        in_force = entries[-1].calibrator
        kept = {name: values for name, values in in_force.offsets.items() if name in allowed}
        if gone := " and ".join(name for name in in_force.offsets if name not in allowed):
            summary = f"The offsets by {gone} were dropped, as `repair_segments` no longer has it."
            why = Finding("promoted", "offsets_dropped", summary)
            when = Occasion(now, now, "config")
            dossier.impose(version, in_force.with_offsets(kept), "config", why, when)
        elif track := dossier.tracks.get(version):
            track.watch = track.watch.confined(allowed)
