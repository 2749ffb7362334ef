"""What a model's settings ask of the engine, and which repairs they keep for a person."""

from calwatch.config import Model
from calwatch.engine.drift import Limits, Policy, Proposal
from calwatch.engine.findings import Finding
from calwatch.judging.dossier import Dossier
from calwatch.judging.money import decision_region
from calwatch.times import DAY, YEAR

_USUAL_LEAD = 30 * DAY
"""How far ahead the date in a maturity column is taken to lie."""


def policy_of(model: Model) -> Policy:
    wait = model.maturity.plus + (_USUAL_LEAD if model.maturity.column else 0)
    return Policy(
        lag=wait / model.period.length,
        periods_per_year=YEAR / model.period.length,
        tolerance=model.tolerance,
        false_alarms=model.false_alarms,
        segments=model.segments,
        decision_region=decision_region(model),
        repair=model.repair != "off",
        repair_segments=model.repair_segments,
        limits=Limits(**model.limits.model_dump()) if model.limits else None,
    )


def needs_approval(dossier: Dossier, version: str, proposal: Proposal) -> Finding | None:
    """Why a winning challenger may not be promoted unattended, if there is a reason."""
    model = dossier.model
    impact = dossier.ledger.impact(version, proposal.calibrator) if dossier.ledger else None
    share = impact.share_invalidated if impact else 0.0
    if model.repair == "approve":
        cause, why = "approve", 'repair is set to "approve"'
    elif model.max_shift is not None and proposal.shift > model.max_shift:
        cause = "max_shift"
        why = f"it moves scores by up to {proposal.shift:.2f} log-odds, over {model.max_shift:g}"
    elif model.max_invalidated is not None and share > model.max_invalidated:
        cause = "max_invalidated"
        why = f"it invalidates {share:.1%} of standing plans, over {model.max_invalidated:.1%}"
    else:
        return None
    details = {
        "fingerprint": proposal.calibrator.fingerprint(),
        "calibrator": proposal.calibrator.describe(),
        "certificates": impact and impact.to_dict(),
    }
    summary = f"A challenger waits for approval because {why}. {proposal.summary}"
    return Finding("awaiting_approval", cause, summary, details=details)
