"""Where a model stands, worked out once per cycle so that showing it costs nothing."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection

from calwatch.core.events import dated, segment_dict
from calwatch.core.times import Period
from calwatch.decisions import labels
from calwatch.decisions.judge import Judge
from calwatch.decisions.records import LabelFigures, Summary, VersionSummary, WaitingChallenger
from calwatch.decisions.state import ModelVerdict, verdict, worst
from calwatch.decisions.track import Track
from calwatch.decisions.wording import drift as words
from calwatch.engine import drift
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.measures import Figures, Measured, measure_sums
from calwatch.engine.tally import add
from calwatch.store import models


@dataclass(frozen=True, kw_only=True)
class SegmentFigures(Figures):
    """The recent figures of a segment or, if `segment` is empty, of all rows."""

    segment: dict[str, str | None]
    evidence: float | None
    """For drift, as a share of the alarm level."""
    region: Figures | None
    """Of the rows in the decision region."""


@dataclass(frozen=True)
class VersionFigures:
    version: str | None
    segments: list[SegmentFigures]
    """All rows come first."""


def stored_figures(connection: Connection, model: str) -> list[VersionFigures]:
    """What `recent_figures` gave in the model's last cycle."""
    return _figures_adapter().validate_python(models.figures(connection, model))


@cache
def _figures_adapter() -> TypeAdapter[list[VersionFigures]]:
    return TypeAdapter(list[VersionFigures])


def summarise(judge: Judge) -> Summary:
    dossier = judge.dossier
    versions = tuple(_version_summary(judge, track) for track in judge.watched())
    state, cause = worst(ModelVerdict(version.state, version.cause) for version in versions)
    calibrator = dossier.in_force(dossier.version) or Calibrator()
    return Summary(
        state=state,
        cause=cause,
        version=dossier.version or None,
        calibrator=calibrator.fingerprint(),
        description=calibrator.describe(),
        promotions=sum(entry.origin not in ("start", "rollback") for entry in dossier.entries),
        versions=versions,
    )


def recent_figures(judge: Judge) -> list[dict[str, Any]]:
    """For each watched version, its segments' figures under the calibrator in force."""
    found = []
    for track in judge.watched():
        periods = judge.recent(track)
        evidence = track.watch.evidence(judge.policy)
        segments = [
            {
                "segment": segment_dict(measured.segment),
                "evidence": evidence.get(measured.segment),
                **measured.figures.to_dict(),
                "region": measured.region and measured.region.to_dict(),
            }
            for measured in _measure(judge, track, periods)
        ]
        span = {"from_period": periods[0], "to_period": periods[-1] + 1} if periods else {}
        window = dated(span, judge.dossier.model.period)
        found.append({"version": track.version or None, **window, "segments": segments})
    return found


def _measure(judge: Judge, track: Track, periods: list[int]) -> list[Measured]:
    """Some due periods together, overall and by segment, under the calibrator in force."""
    if not periods:
        return []
    history, policy = judge.history, judge.policy
    outcomes = [history.outcomes(track.version, period, track.closed) for period in periods]
    sums = history.sums(add(outcomes, by=(*history.layout.cell, "bin")))
    probability = sums.under(track.watch.calibrator).probability
    return list(measure_sums(sums, probability, [(), *policy.watched], policy.decision_region))


def label_figures(judge: Judge, track: Track) -> LabelFigures:
    at = judge.history, track.version, track.closed
    return LabelFigures.model_validate(labels.describe(track.feed, *at, track.watch.calibrator))


def _version_summary(judge: Judge, track: Track) -> VersionSummary:
    period = judge.dossier.model.period
    proposal, (state, cause) = track.watch.proposal, verdict(judge, track)
    return VersionSummary(
        version=track.version or None,
        state=state,
        cause=cause,
        calibrator=track.watch.calibrator.fingerprint(),
        judged_to=None if track.evidence_to is None else period.end(track.evidence_to),
        evidence=track.watch.evidence(judge.policy)[None],
        shock_sd=track.watch.level.shock(judge.policy.periods_per_year)[0],
        challenger=WaitingChallenger(**_challenger(proposal, period)) if proposal else None,
        labels=label_figures(judge, track),
    )


def _challenger(proposal: drift.Proposal, period: Period) -> dict[str, Any]:
    return {
        **dated(words.case(proposal), period),
        "fingerprint": proposal.calibrator.fingerprint(),
        "description": proposal.calibrator.describe(),
        "summary": words.won(proposal),
    }
