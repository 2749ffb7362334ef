"""Meeting a history for the first time: say and repair only what is wrong now."""

from collections.abc import Sequence

from calwatch.engine.findings import Finding
from calwatch.events import Event
from calwatch.judging.judge import Judge
from calwatch.judging.track import Track


def catch_up(judge: Judge, periods: Sequence[int], former: Sequence[Track] = ()) -> None:
    """Close old periods with repairs held back to the last, and drop what is over and done.

    `former` are the tracks from before the roll-ups were rebuilt. Their incidents carry on
    where the new evidence bears them out, and are resolved where it does not.
    """
    dossier = judge.dossier
    earlier, dossier.events = dossier.events, []
    for period in periods[:-1]:
        judge.close(period, repair=False)
        for track in former:
            _spare_new_calibrator(judge, track)
    past, dossier.events = dossier.events, []
    dossier.events = [event for event in past if _still_stands(judge, event)]
    for period in periods[-1:]:
        judge.close(period)
    for track in former:
        _carry_incidents(judge, track)
    dossier.events[:0] = earlier


def _still_stands(judge: Judge, event: Event) -> bool:
    track = judge.dossier.tracks[event.version]
    if event.incident:
        return track.incidents.get(event.incident) is event
    return event.cause == "new_version" and track is judge.dossier.current


def _spare_new_calibrator(judge: Judge, former: Track) -> None:
    """Rows that came due before a change of calibrator do not count against the new one."""
    latest = judge.dossier.history_of(former.version)[-1]
    track = judge.dossier.tracks.get(former.version)
    if track and latest.origin != "start" and judge.now is not None:
        changed = judge.dossier.model.period.containing(min(latest.since, judge.now))
        track.judged = max(track.judged, changed - 1)


def _carry_incidents(judge: Judge, former: Track) -> None:
    dossier = judge.dossier
    assert judge.now is not None
    track = dossier.tracks.get(former.version)
    fresh = {(e.kind, e.segment): key for key, e in track.incidents.items()} if track else {}
    for event in former.incidents.values():
        if track and (key := fresh.pop((event.kind, event.segment), None)):
            dossier.events.remove(track.incidents[key])
            track.incidents[key] = event
        else:
            summary = "The model's settings changed, and under the new ones this is not found."
            finding = Finding("resolved", "settings_changed", summary, event.segment)
            dossier.resolve(event, finding, judge.now)
