"""Certificates' verdicts on the terminal."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from calwatch.cli.output import fixed, print_table, say
from calwatch.cli.telling import moment
from calwatch.core.wording import segment_name
from calwatch.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from calwatch.analysis.advising import Advice
    from calwatch.certificates.checking import CheckedCertificate, Checker
    from calwatch.certificates.lookup import StoredCertificate
    from calwatch.certificates.records import Certificate, RefusedRecord
    from calwatch.certificates.storeless import CheckedRecord
    from calwatch.engine.certificates.verdicts import Status


_ROWS = 20
_WORST_FIRST: tuple[Status, ...] = ("invalid", "reopened", "at_risk", "unverifiable", "valid")


@dataclass(frozen=True)
class Listing:
    """Which verdicts a command shows, and how."""

    statuses: tuple[Status, ...]
    """Empty unless some were asked for."""
    limit: int | None
    export: Path | None
    as_json: bool

    @classmethod
    def of(
        cls, asked: list[str] | None, limit: int | None, export: Path | None, as_json: bool
    ) -> Self:
        from calwatch.engine.certificates.verdicts import STATUSES

        for unknown in set(asked or ()) - set(STATUSES):
            raise InputError(f"--status {unknown}: choose from {', '.join(STATUSES)}")
        statuses = tuple(status for status in STATUSES if status in (asked or ()))
        return cls(statuses, _ROWS if limit is None and not as_json else limit, export, as_json)

    def show(self, outcomes: Sequence[CheckedRecord]) -> None:
        from calwatch.certificates.checking import AFFECTED, CheckedCertificate
        from calwatch.certificates.storeless import as_dict
        from calwatch.engine.certificates.verdicts import STATUSES

        checked = [outcome for outcome in outcomes if isinstance(outcome, CheckedCertificate)]
        refusals = [outcome for outcome in outcomes if not isinstance(outcome, CheckedCertificate)]
        seen = Counter(each.status for each in checked)
        counts = {status: seen[status] for status in STATUSES}
        chosen = [each for each in checked if each.status in (self.statuses or STATUSES)]
        exported = self._export(c for c in checked if c.status in (self.statuses or AFFECTED))
        if self.as_json:
            shown = (chosen if self.statuses else outcomes)[: self.limit]
            stream_json({"counts": counts, "refused": len(refusals)}, map(as_dict, shown))
            return
        say(f"{_certificates(len(checked))}: {spell_counts(counts) or 'none'}.", style="bold")
        chosen.sort(key=lambda each: _WORST_FIRST.index(each.status))
        _print_verdicts(chosen[: self.limit], len(chosen), exported)
        print_refusals(refusals, len(refusals))

    def show_ledger(
        self, connection: Connection, model: str, checker: Checker, now: int, worst: bool = False
    ) -> None:
        from calwatch.certificates import ledger, lookup
        from calwatch.certificates.checking import AFFECTED
        from calwatch.engine.certificates.verdicts import STATUSES

        def having(statuses: Sequence[Status]) -> Iterator[Certificate]:
            return lookup.live(connection, model, checker.serving, now, statuses)

        impact = ledger.sweep(connection, model, checker.serving, now)
        wanted = [s for s in _WORST_FIRST if impact.counts[s] and s in (self.statuses or STATUSES)]
        exported = self._export(checker.check(having(self.statuses or AFFECTED)))
        groups = [[status] for status in wanted] if worst and not self.as_json else [wanted]
        shown = checker.check(islice(chain.from_iterable(map(having, groups)), self.limit))
        if self.as_json:
            head = {"counts": impact.counts, "impact": impact.to_dict()}
            stream_json(head, (each.to_dict() for each in shown))
            return
        counts = spell_counts(impact.counts) or "add some with `calwatch certificates add`"
        say(f"{_certificates(impact.live, 'live ')}: {counts}.", style="bold")
        if any(impact.newly.values()):
            say(f"That would be a change for {spell_counts(impact.newly)}.")
        _print_verdicts(list(shown), sum(impact.counts[status] for status in wanted), exported)

    def _export(self, verdicts: Iterable[CheckedCertificate]) -> str | None:
        if self.export is None:
            return None
        from calwatch.certificates.export import export

        return f"Wrote {_certificates(export(verdicts, self.export))} to {self.export}."


def spell_counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n)


def stream_json(head: Mapping[str, Any], certificates: Iterable[Mapping[str, Any]]) -> None:
    """One JSON document, written in parts so that a ledger is never held whole."""
    from pydantic_core import to_json

    def write(part: bytes) -> None:
        sys.stdout.write(part.decode())

    write(to_json({**head, "certificates": []}, ensure_ascii=True).removesuffix(b"]}"))
    stream, comma = iter(certificates), b""
    while part := list(islice(stream, 256)):
        write(comma + to_json(part, ensure_ascii=True)[1:-1])
        comma = b","
    write(b"]}\n")


def _print_verdicts(
    verdicts: Sequence[CheckedCertificate], total: int, exported: str | None
) -> None:
    rows = [
        [c.certificate.given.subject or c.certificate.id, c.status, _room(c.headroom), c.reason]
        for c in verdicts
    ]
    if rows:
        print_table(["subject", "status", "headroom", "reason"], rows)
    if 0 < len(rows) < total:
        say(f"and {total - len(rows):,} more; see them with --limit, --json or --export FILE.")
    if exported:
        say(exported)


def _certificates(count: int, adjective: str = "") -> str:
    return f"{count:,} {adjective}certificate{'s' * (count != 1)}"


def print_refusals(refusals: Sequence[RefusedRecord], total: int) -> None:
    for refusal in refusals[:10]:
        say(f"Refused {refusal}.", style="yellow")
    if total > 10:
        say(f"and {total - 10:,} more were refused.", style="yellow")


def print_found(found: StoredCertificate) -> None:
    shown, given = found.checked.to_dict(), found.checked.certificate.given
    segment = segment_name(given.segment) if given.segment else None
    expiry = shown["expires"] and f"{'expires' if found.live else 'expired'} {shown['expires']}"
    version = shown["model_version"] and f"model version {shown['model_version']}"
    facts = ", ".join(filter(None, (shown["kind"], segment, version, expiry)))
    say(f"Certificate {shown['id']} ({facts})", style="bold")
    if shown["made_by"]:
        say(f"Made against {shown['made_by'][:12]}: {shown['provenance'].replace('_', ' ')}.")
    rows = (
        [
            moment(c.time),
            c.fingerprint and c.fingerprint[:12],
            c.status,
            _room(c.headroom),
            c.reason,
        ]
        for c in found.history
    )
    print_table(["since", "calibrator", "status", "headroom", "reason"], rows)


def print_advice(advice: Advice) -> None:
    shown = advice.to_dict()
    aim = f"{advice.share:.0%} of plans valid for {shown['lifetime']}"
    if shown["buffer_logit"] is None:
        say(f"No buffer keeps {aim}: some calibrators could not reach the target.", style="bold")
    else:
        say(f"Use buffer_logit={advice.buffer:g} to keep {aim}.", style="bold")
    changes = f"{advice.moves:,} change{'s' * (advice.moves != 1)} of calibrator"
    say(f"From {changes} between {moment(advice.start)} and {moment(advice.end)}:")
    print_table(["buffer", "kept"], ([f"{b:.2f}", f"{k:.1%}"] for b, k in advice.kept_by.items()))
    if test := advice.backtest:
        say(f"The first half advised {test.buffer:g}, which kept {test.kept:.1%} in the second.")
    if advice.thin:
        say("The history is short for this share: larger moves may come than it has seen.")


def _room(headroom: float | None) -> str | None:
    return fixed(headroom, "+.2f")
