"""What young rows show, in words and as the documented fields of events."""

from collections.abc import Sequence

from calwatch.core.findings import Finding
from calwatch.core.wording import count, segment_name
from calwatch.engine.logodds import expit, logit
from calwatch.engine.measures.intervals import Z95
from calwatch.engine.nowcast.episodes import Episode, YoungReading
from calwatch.engine.nowcast.state import Nowcast
from calwatch.engine.outcomes import Segment
from calwatch.engine.periods import PeriodNumber

WARNING, DRIFT = "early_warning", "young_drift"
"""How the keys of these incidents begin."""

_ENDED = {
    WARNING: "The early warning has ended: young rows agree with the probabilities again, or a"
    " drift alarm has taken its place.",
    DRIFT: "The labels of young rows agree with the probabilities again.",
}


def incident(episode: Episode, periods_a_step: int, wait: int, may_move: bool) -> Finding | None:
    """The incident that an episode amounts to, if any. Its rows come due after `wait` periods."""
    reading, segment = episode.reading, episode.segment
    if reading is None or not (episode.warning or episode.drifting):
        return None
    key = ":".join([DRIFT if episode.drifting else WARNING, *map("=".join, segment)])
    cause = "segment" if segment else "base_rate"
    onset = PeriodNumber(episode.onset * periods_a_step)
    size, margin = reading.size, Z95 * reading.error
    summary = (
        f"Rows{_where(segment)} that are not yet due have {reading.positives:,.0f} positives where"
        f" {reading.expected:,.0f} were expected by now. Unless labels have become"
        f" {'faster' if size > 0 else 'slower'}, their probabilities are too"
        f" {'low' if size > 0 else 'high'} by about {abs(size):.2f} log-odds"
        f" ({abs(size) - margin:.2f} to {abs(size) + margin:.2f})."
    )
    details: dict[str, object] = {
        "size": size,
        "interval": [size - margin, size + margin],
        "unit": "log_odds",
        "positives": round(reading.positives),
        "expected_positives": reading.expected,
    }
    if episode.warning:
        return Finding("early_warning", cause, summary, segment, key, onset, details)
    details |= _as_drift(reading) | {"left_alone": None if may_move else "segment_not_repairable"}
    details["onset_due_period"] = onset + wait
    summary += " The labels that came next bore that out."
    return Finding("drift", cause, summary, segment, key, onset, details)


def resolution(key: str, segment: Segment) -> Finding:
    kind = key.partition(":")[0]
    cause = WARNING if kind == WARNING else "segment" if segment else "base_rate"
    return Finding("resolved", cause, _ENDED[kind], segment, key)


def news(before: Episode | None, after: Episode) -> list[Finding]:
    """What an episode tells once."""
    found = []
    if after.stretch and not (before and before.stretch):
        summary = (
            f"The delay of the labels{_where(after.segment)} has changed: they take about"
            f" {abs(after.stretch - 1):.0%} {'more' if after.stretch > 1 else 'less'} time than"
            " they did. That is allowed for, and is no drift."
            + " Check that `maturity` is still long enough."
            * (after.stretch > 1)
        )
        details = {"delay_ratio": after.stretch}
        found.append(
            Finding("data_quality", "label_delay_changed", summary, after.segment, details=details)
        )
    if after.confirmed and before and not before.confirmed:
        summary = (
            f"The first rows{_where(after.segment)} of the change that young rows showed have now"
            " come due, and confirm it."
        )
        found.append(Finding("confirmed", "due_rows", summary, after.segment))
    return found


def won(winners: Sequence[Episode]) -> str:
    sentences = []
    for episode in winners:
        challenger = episode.challenger
        assert challenger is not None
        by = challenger.offset - episode.offset
        move = f"a shift of {by:+.2f} log-odds{_where(episode.segment)}"
        sentences.append(
            f"Retraining has moved the scores, and {move} keeps the probabilities true."
            if challenger.unwinds
            else f"From young rows, which are not yet due: {move} won on the"
            f" {count(round(challenger.tested), 'positive')} that came after its fit."
        )
    return " ".join(sentences)


def case(episode: Episode, nowcast: Nowcast, periods_a_step: int) -> dict[str, object]:
    challenger = episode.challenger
    assert challenger is not None
    first, fitted, last = (
        step * periods_a_step
        for step in (challenger.first, challenger.fitted + 1, (nowcast.step or 0) + 1)
    )
    tested = {
        "first_period": fitted,
        "last_period": last - 1,
        "positives": round(challenger.tested),
    }
    return {
        "basis": "retraining" if challenger.unwinds else "young_rows",
        "predicted_since_period": first,
        "tested_on_labels": tested if challenger.gain else None,
        "evidence_nats": challenger.gain,
    }


def objection(segment: Segment) -> str:
    return f"the rows{_where(segment)} that are not yet due contradict it"


def rejection() -> Finding:
    summary = f"A repair has won on due rows, but {objection(())}. The calibrator stays."
    return Finding("rejected", "young_rows_disagree", summary)


def _as_drift(reading: YoungReading) -> dict[str, object]:
    rate = float(expit(logit(reading.mean_probability) + reading.size))
    rates = {"mean_probability": reading.mean_probability, "observed_rate": rate}
    return {
        "basis": "young_rows",
        "change": "base_rate",
        "rows": round(reading.rows),
        **rates,
        "buckets": [],
        "also": [],
    }


def _where(segment: Segment) -> str:
    return f" for {segment_name(segment)}" if segment else ""
