"""The incidents that a state amounts to: what, how large, and what to do."""

from dataclasses import replace
from typing import Any

from calwatch.core.findings import Finding
from calwatch.core.times import SECOND, spell
from calwatch.core.wording import count
from calwatch.decisions.labels.predictions import PICK_UP, Predictions
from calwatch.decisions.labels.state import State
from calwatch.decisions.labels.stuck import Spell
from calwatch.decisions.labels.view import View
from calwatch.engine.labels.outage import Outage
from calwatch.engine.labels.vanishing import Ceiling
from calwatch.engine.labels.warning import Lead
from calwatch.engine.logodds import expit
from calwatch.engine.outcomes import BINS_PER_LOGIT
from calwatch.rollups.layout import MAX_SEGMENT_VALUES, OTHER

LABEL_FEED = "label_feed"
_WARNING = "early_warning"
_HELD = "Meanwhile these rows are no evidence and repairs are held."
_ACCEPT = "If the change is intended, run `calwatch resume`."
_OVER = {
    "maturity_too_short": "Few labels now come after their due time.",
    "labels_of_one_class": "Labels of both classes now arrive.",
    "outcomes_vanish": "Outcomes no longer vanish at high scores.",
    "served_mismatch": "The served probabilities no longer differ from the calibrator's.",
    "scores_stuck": "The scores are spread out again.",
    "predictions_stopped": "Predictions are arriving again.",
}


def standing(state: State, view: View) -> dict[str, Finding]:
    """By incident key."""
    flow, release, predictions = state.flow, state.release, state.predictions
    found = []
    if flow.outage:
        found.append(_outage(flow.outage, state, view))
    elif release.coverage.failing:
        found.append(_coverage(state))
    if release.too_short:
        found.append(_too_short(state, view))
    elif release.one_class:
        found.append(_one_class(state))
    if release.vanishing.ceiling:
        found.append(_ceiling(release.vanishing.ceiling, view))
    if flow.lead:
        found.append(_warning(flow.lead, view))
    if predictions.misserved:
        found.append(_served(state, view))
    found += map(_stuck, predictions.stuck.ongoing)
    if predictions.stopped is not None:
        found.append(_stopped(predictions.stopped, view))
    return {finding.incident or "": finding for finding in found}


def resolution(key: str, state: State, view: View) -> Finding:
    cause = key.partition(":")[0]
    if key == LABEL_FEED:
        summary = _feed_is_back(state, view)
    elif key == _WARNING:
        summary = (
            "The early warning has ended: young rows no longer show more than the calibrator in"
            " force, or the rows now due, account for."
        )
    else:
        summary = _OVER[cause]
    return Finding("resolved", cause, summary, incident=key)


def of_segments(predictions: Predictions) -> list[Finding]:
    """What has been wrong with the segment columns. None of it is an incident, or resolves."""
    twice = (
        Finding("data_quality", "segment_spelt_two_ways", warning, details={"column": column})
        for column, warning in predictions.spellings
    )
    return [*map(_crowded, predictions.crowded), *twice]


def _crowded(column: str) -> Finding:
    summary = (
        f"The segment column {column!r} has more than {MAX_SEGMENT_VALUES} values, so the later"
        f" ones are watched together as {OTHER!r}. If it holds ids, take it out of `segments`;"
        " otherwise group its values."
    )
    details = {"column": column, "limit": MAX_SEGMENT_VALUES}
    segment = ((column, OTHER),)
    return Finding("data_quality", "too_many_segment_values", summary, segment, details=details)


def _fault(
    cause: str, summary: str, onset: int | None = None, key: str | None = None, **details: Any
) -> Finding:
    return Finding("data_quality", cause, summary, (), key or cause, onset, details)


def _outage(outage: Outage, state: State, view: View) -> Finding:
    pulse, onset = state.pulse, outage.start * view.step
    if outage.cause == "thin":
        summary = (
            f"Positive labels are arriving at {outage.share:.0%} of their usual rate, a fall that"
            " no change in recent predictions explains. Check the label feed, and send what it"
            f" missed. Meanwhile nothing is judged and repairs are held. {_ACCEPT}"
        )
        return _fault("label_feed_thin", summary, onset, LABEL_FEED, share_of_usual=outage.share)
    if outage.cause == "late":
        summary = (
            f"The labels begin up to {_time((view.period - onset) * view.model.period.length)}"
            " after the predictions, and those that became known in between are missing. The rows"
            " of that time are no evidence. Check that the labels reach back as far as they should."
        )
        return _fault("label_feed_began_late", summary, onset, LABEL_FEED)
    silence = pulse.silence(view) * view.model.period.length
    summary = (
        f"No label has arrived for {_time(silence)}, in which about {pulse.owed:,.0f} were"
        " expected. Check the label feed, and send what it missed; a label whose id matches no"
        " prediction does not count. Meanwhile nothing is judged and repairs are held."
    )
    details = {"silent_seconds": silence / SECOND, "expected_labels": round(pulse.owed)}
    onset = pulse.first if pulse.latest is None else pulse.latest + 1
    return _fault("label_feed_quiet", summary, onset, LABEL_FEED, **details)


def _feed_is_back(state: State, view: View) -> str:
    last = max((last for _, last in state.flow.losses.spoilt), default=view.period)
    if last <= view.period:
        return "Labels are arriving again. Due rows that still lack theirs are no evidence."
    return (
        "Labels are arriving again, but those that were missed have not all come. Unless they are"
        " sent, the rows that lack them are no evidence; the last of those comes due in"
        f" {_time((last - view.period) * view.model.period.length)}."
    )


def _coverage(state: State) -> Finding:
    coverage = state.release.coverage
    now, usual = coverage.run.share, coverage.usual.share
    summary = (
        f"{now:.1%} of the rows lately due have a label, against the usual {usual:.1%}, so they may"
        f" be a biased sample. Check the label feed. {_HELD} {_ACCEPT}"
    )
    details = {"coverage": now, "usual_coverage": usual}
    return _fault("label_coverage_low", summary, coverage.since, LABEL_FEED, **details)


def _too_short(state: State, view: View) -> Finding:
    lateness = state.release.lateness
    positives, negatives = lateness.shares.tolist()
    bias, _ = lateness.bias(view.silence_is_negative)
    if view.silence_is_negative:
        what = f"At least {positives:.0%} of positive labels"
    else:
        what = f"{positives:.0%} of positive labels and {negatives:.0%} of negative ones"
    summary = (
        f"{what} arrive after their due time, which biases the observed rate by {bias:.2f}"
        f" log-odds or more. Set a longer `maturity`. {_HELD}"
    )
    return _fault("maturity_too_short", summary, late_share=positives, bias=bias)


def _one_class(state: State) -> Finding:
    lateness = state.release.lateness
    which, due = lateness.lacking()
    advice = (
        "Check that positive labels are sent, and that `maturity` gives them time.",
        'If no label means no event, set unlabelled = "negative"; if negative labels come later,'
        " set a longer `maturity`.",
    )[which]
    summary = (
        f"The labels of due rows hold {lateness.on_time[which]:,.0f}"
        f" {('positives', 'negatives')[which]} where about {due:,.0f} were expected, and"
        f" {lateness.unlabelled / lateness.expected.sum():.0%} of the rows have none. {advice}"
        f" {_HELD}"
    )
    return _fault("labels_of_one_class", summary, missing_label=1 - which)


def _ceiling(ceiling: Ceiling, view: View) -> Finding:
    summary = (
        f"Outcomes vanish at scores above {ceiling.score:.3g}: {ceiling.rows:,.0f} due rows there"
        f" have {ceiling.positives:,.0f} positives where {ceiling.expected:,.0f} were expected,"
        " while the rows just below have theirs. If a decision blocks such rows, send them with"
        " `observable` false. Until then no row is evidence and repairs are held."
    )
    return _fault(
        "outcomes_vanish",
        summary,
        ceiling.since - view.waits[0],
        above_score=ceiling.score,
        rows=round(ceiling.rows),
        positives=round(ceiling.positives),
        expected_positives=ceiling.expected,
    )


def _warning(lead: Lead, view: View) -> Finding:
    onset = lead.start * view.step
    left = max(onset + view.waits[0] - view.period, 1) * view.model.period.length
    summary = (
        f"Rows that are not yet due have {lead.positives:,.0f} positives where"
        f" {lead.expected:,.0f} were expected by now. Unless labels have become"
        f" {'faster' if lead.sign > 0 else 'slower'}, their probabilities are too"
        f" {'low' if lead.sign > 0 else 'high'} by about {abs(lead.size):.2f} log-odds. Look for"
        f" the cause: nothing is repaired before they come due, in {_time(left)}."
    )
    details = {
        "size": lead.size,
        "interval": [lead.size - 1.96 * lead.error, lead.size + 1.96 * lead.error],
        "unit": "log_odds",
        "positives": round(lead.positives),
        "expected_positives": lead.expected,
    }
    return Finding("early_warning", "base_rate", summary, (), _WARNING, onset, details)


def _served(state: State, view: View) -> Finding:
    served = state.predictions.served
    way = "higher" if served.gap > 0 else "lower"
    summary = (
        f"{served.share:.0%} of the served probabilities are not those of the calibrator in force;"
        f" they are typically {abs(served.gap):.2f} log-odds {way}."
        f" Check that every server loads a new calibrator within {_time(PICK_UP)}, and"
        " applies it once, for the row's own segment."
    )
    details = {
        "share": served.share,
        "gap": served.gap,
        "fingerprint": view.calibrator.fingerprint(),
    }
    return _fault("served_mismatch", summary, state.predictions.read, None, **details)


def _stuck(spell: Spell) -> Finding:
    score = float(expit((spell.score_bin + 0.5) / BINS_PER_LOGIT))
    summary = (
        f"{spell.share:.0%} of the scores are about {score:.2g}, where they used to be spread"
        " out. Check whether the model's server has fallen back on a constant. These rows are no"
        " evidence, so no repair is fitted on them."
    )
    key = f"scores_stuck:{spell.score_bin}"
    found = _fault("scores_stuck", summary, spell.first, key, score=score, share=spell.share)
    return replace(found, segment=spell.segment)


def _stopped(last: int, view: View) -> Finding:
    silence = (view.period - last) * view.model.period.length
    summary = (
        f"No prediction has arrived for {_time(silence)}, far longer than any earlier pause. Check"
        " the prediction feed, or take the model out of the config if it is retired."
    )
    return _fault("predictions_stopped", summary, last + 1, silent_seconds=silence / SECOND)


def _time(length: int) -> str:
    for name, seconds in (("day", 86_400), ("hour", 3600)):
        if length >= seconds * SECOND:
            return count(round(length / SECOND / seconds), name)
    return spell(length)
