"""The challenger that has won, whether on due rows or on young ones."""

from collections.abc import Mapping
from dataclasses import dataclass

from calwatch.decisions.line_state import LineState
from calwatch.decisions.wording import drift, young
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift import Policy


@dataclass(frozen=True)
class Repair:
    calibrator: Calibrator
    """As it would be served."""
    method: str
    shift: float
    """The largest move, in log-odds."""
    summary: str
    case: Mapping[str, object]
    """What was tried, on which rows, and why it won, as an event's fields."""
    from_young_rows: bool = False
    undoes: bool = False
    """Whether it only takes back the repairs from young rows."""
    follows_retrain: bool = False


def winning_repair(line: LineState, policy: Policy, period_length: int) -> Repair | None:
    base, nowcast = line.drift.calibrator, line.nowcast
    if proposal := line.drift.proposal:
        served = (line.rebased or nowcast).served(proposal.calibrator, policy)
        method = proposal.challenger.method
        return Repair(served, method, proposal.shift, drift.won(proposal), drift.case(proposal))
    if not (winners := nowcast.winners(policy)):
        return None
    served = nowcast.promoted(policy).served(base, policy)
    shift = max(abs(each.challenger.offset - each.offset) for each in winners if each.challenger)
    method = "segment_offsets" if any(each.segment for each in winners) else "prior_shift"
    unwinds = all(each.challenger and each.challenger.unwinds for each in winners)
    case = young.case(winners[0], nowcast, nowcast.step_length // period_length)
    case |= {"method": method, "shift": shift}
    return Repair(served, method, shift, young.won(winners), case, True, served == base, unwinds)
