"""What a model's config does to its calibrator."""

from calwatch.core.findings import Finding
from calwatch.core.times import Instant
from calwatch.decisions.model_state import ModelState, Occasion
from calwatch.errors import ConfigError, InputError


def take_configured(state: ModelState, now: Instant) -> None:
    """Put the configured calibrator in force, unless it has been before."""
    model = state.model
    if model.calibrator is None:
        return
    try:
        given = model.starting_calibrator()
    except InputError as error:
        raise ConfigError(f"models.{model.name}.calibrator: {error}") from None
    if any(entry.calibrator == given.calibrator for entry in state.entries):
        return
    version = given.model_version or state.version
    if state.in_force(version) is None:
        state.begin(version, given.calibrator, now)
    else:
        why = Finding("promoted", "import", f"The config names {model.calibrator.name}.")
        state.impose(version, given.calibrator, "import", why, Occasion(now, now, "config"))


def drop_forbidden_offsets(state: ModelState, now: Instant) -> None:
    """Once a column is out of `repair_segments`, no repair may price by it any longer."""
    for version in dict.fromkeys(entry.version for entry in state.entries):
        line = state.line_of(version)
        if line and line.version != version:
            continue
        entries = state.lineage(line) if line else state.history_of(version)
        given = (entry.calibrator for entry in entries if entry.origin in ("start", "import"))
        allowed = {*state.model.repair_segments, *(name for c in given for name in c.offsets)}
        in_force = entries[-1].calibrator
        kept = {name: values for name, values in in_force.offsets.items() if name in allowed}
        if gone := " and ".join(name for name in in_force.offsets if name not in allowed):
            summary = f"The offsets by {gone} were dropped, as `repair_segments` no longer has it."
            why = Finding("promoted", "offsets_dropped", summary)
            when = Occasion(now, now, "config")
            state.impose(version, in_force.with_offsets(kept), "config", why, when)
        elif line:
            line.drift = line.drift.confined(allowed)
