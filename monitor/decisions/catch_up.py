"""Meeting a history for the first time: say and repair only what is wrong now."""

from collections.abc import Sequence

from calwatch.core.events import Event
from calwatch.decisions.dossier import Dossier, Occasion
from calwatch.decisions.judge import Judge
from calwatch.decisions.track import Track
from calwatch.engine.findings import Finding


def walk(judge: Judge, periods: Sequence[int], former: Sequence[Track]) -> None:
    """Close old periods with repairs held back, and drop the events that are over and done.

    `former` are the tracks from when this history was last judged. It writes to no store.
    """
    dossier = judge.dossier
    for period in periods:
        judge.close(period, repair=False)
        for track in former:
            _spare_new_calibrator(judge, track)
    past = {event.id for event in dossier.events}
    dossier.events = [e for e in dossier.events if _still_stands(dossier, e, past, bool(former))]


def conclude(judge: Judge, former: Sequence[Track], now: int) -> None:
    """Repair what is wrong now. Former incidents carry on if the new evidence bears them out."""
    for track in judge.watched():
        _restate(judge, track)
        judge.dispose(track, Occasion(now, now))
    for track in former:
        _carry_incidents(judge.dossier, track, now)


def _still_stands(dossier: Dossier, event: Event, past: set[str], again: bool) -> bool:
    track = dossier.tracks[event.version]
    if event.kind == "resolved":
        return event.details["resolves"] not in past
    if event.incident:
        return track.incidents.get(event.incident) is event
    if event.kind == "version_changed":
        return False
    return event.kind == "data_quality" and track is dossier.current and not again


def _restate(judge: Judge, track: Track) -> None:
    """Nobody has heard of these incidents yet, so they are told as they stand now."""
    dossier = judge.dossier
    untold = {event.incident for event in dossier.events if event.version == track.version}
    for finding in judge.update(track):
        if finding.incident and finding.incident in untold:
            dossier.events.remove(track.incidents.pop(finding.incident))
            dossier.tell(track.version, finding, dossier.model.period.end(track.closed))


def _spare_new_calibrator(judge: Judge, former: Track) -> None:
    """Rows that were judged before a change of calibrator do not count against the new one."""
    track = judge.dossier.tracks.get(former.version)
    if track and former.changed is not None and track.changed is None:
        spared = judge.dossier.model.period.containing(former.changed - 1)
        track.changed, track.judged = former.changed, max(track.judged, spared)
        track.evidence_to = next(reversed(judge.history.periods("due", last=spared)), None)
        _inherit_incidents(judge, track, former, spared)


def _inherit_incidents(judge: Judge, track: Track, former: Track, spared: int) -> None:
    """The spared rows cannot bear out an incident that they opened. Only later ones can end it."""
    changed = former.watch.changed
    for incident in (each for each in former.watch.incidents if each.watched(judge.policy)):
        if changed is not None and incident.opened <= changed and incident.key in former.incidents:
            track.watch = track.watch.inherited(incident, spared)
            track.incidents[track.watch.incidents[-1].key] = former.incidents.pop(incident.key)


def _carry_incidents(dossier: Dossier, former: Track, now: int) -> None:
    track = dossier.tracks.get(former.version)
    fresh = {(e.kind, e.segment): key for key, e in track.incidents.items()} if track else {}
    for event in former.incidents.values():
        if track and (key := fresh.pop((event.kind, event.segment), None)):
            dossier.events.remove(track.incidents[key])
            track.incidents[key] = event
        else:
            summary = "The history was judged again, with new settings or rows, and this is gone."
            dossier.resolve(event, Finding("resolved", "judged_again", summary, event.segment), now)
