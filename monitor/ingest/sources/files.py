"""Reading what is new in the files of predictions and labels."""

from collections.abc import Callable, Container
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from calwatch.errors import InputError
from calwatch.ingest.intake import Intake
from calwatch.ingest.sources.inbox import Found
from calwatch.ingest.sources.last_lines import LastLines
from calwatch.ingest.sources.snapshot import Copy, Match, Original, UnfinishedError, by_size
from calwatch.ingest.sources.visits import Visits, looks_unfinished
from calwatch.tables import Reading, Staged, fields, open_table
from calwatch.tables.raw import JSON_LINES
from calwatch.tables.reading import Table


def settings_for(table: Table, reading: Reading) -> Reading:
    """The settings that bear on a table. Labels are not read again for a new segment."""
    if table == "predictions":
        return reading
    columns = {
        ours: theirs
        for ours, theirs in reading.columns.items()
        if ours in ("id", "timestamp") or ours.startswith("label")
    }
    unused = Reading()
    return replace(
        reading, columns=columns, segments=(), anchor=None, score_scale=unused.score_scale
    )


def headers_for(table: Table, reading: Reading) -> list[str]:
    """Every header under which a column of the table may be read."""
    declared = fields.declared(table, reading)
    return [name for field in declared for name in fields.candidates(field, table, reading)]


@dataclass(frozen=True)
class FileReader:
    """Brings one table's files into an intake."""

    table: Table
    intake: Intake
    visits: Visits
    last_lines: LastLines
    scratch: Path
    rivals: Container[str]
    """The paths that the other table's glob matches."""
    unchanged: Container[str]
    """See `Visits.unchanged`."""
    has_mark: Callable[[str], bool]

    def read(self, original: Original, overdue: bool) -> None:
        """Take what is new. An InputError leaves that, or only an unfinished last line, untaken."""
        found = original.found
        if found.path in self.rivals and not self._is_ours(original):
            return
        resume = self._resume_point(original)
        if resume and not resume.following:
            return
        after = resume.part.lines - resume.continued if resume else 0
        copy, staged, unfinished = self._stage_most(original, resume, after)
        if not self.visits.parts(found) and self.has_mark(self.visits.archived(copy.whole)):
            return
        if not overdue and self._is_half_a_repeat(copy, staged):
            raise UnfinishedError(f"{found.name}: it is cut short")
        last = staged.last_line + copy.skipped
        in_doubt = (
            copy.whole.tail and not overdue and not self.last_lines.has(self.table, copy.whole)
        )
        if in_doubt and self.last_lines.is_bad(self.table, last):
            unfinished = UnfinishedError(f"{found.name}: it is cut short in line {last}")
            if copy.complete is None:
                raise unfinished
            staged = self._stage(found, copy := copy.without_tail(), after)
        self._take(original, copy, staged)
        if unfinished:
            raise unfinished

    def _resume_point(self, original: Original) -> Match | None:
        """The longest part of the file that was read before, less any line that was cut short."""
        matches = [m for m in original.matches(self.visits.known) if self._is_repeat(original, m)]
        # One line in common does not make a file the sequel of another: "1,p1" and "1,p12".
        matches = [
            match
            for match in matches
            if not match.continued
            or self.last_lines.is_from(self.table, match.part, original.found)
        ]
        taken_back = None
        if trusted := by_size(self.last_lines.parts(self.table, original.found)):
            for match in original.matches(trusted):
                if match.continued:
                    self.last_lines.take_back(self.table, match.part)
                    taken_back = taken_back or match.part
                elif match.following:
                    self.last_lines.confirm(self.table, match.part)
        usable = [m for m in matches if not taken_back or m.part.size <= taken_back.size]
        return usable[-1] if usable else None

    def _is_repeat(self, original: Original, match: Match) -> bool:
        """Whether known lines merely come again, and are not stated anew to undo later ones."""
        part, own = match.part, self.visits.parts(original.found)
        if own and part.digest == own[-1].digest:
            return True
        if own and part.order <= own[-1].order:  # the file has gone back to something older
            return False
        # Labels that extend a file which is still there are a new export, not that file moved.
        return not (match.following and part.heads and part.digest in self.unchanged)

    def _stage_most(
        self, original: Original, resume: Match | None, after: int
    ) -> tuple[Copy, Staged, UnfinishedError | None]:
        """Stage all that is new or, failing that, its complete lines, and say why."""
        copy = original.copy(self.scratch, resume)
        try:
            return copy, self._stage(original.found, copy, after), None
        except InputError as error:
            if copy.skipped and not (copy.whole.tail and looks_unfinished(error)):
                # The lines left out may settle a doubt, or outnumber the bad ones.
                return self._stage_most(original, None, after)
            if not copy.whole.tail:
                raise
            unfinished = UnfinishedError(error)
        if copy.complete is None:
            raise unfinished
        copy = copy.without_tail()
        return copy, self._stage(original.found, copy, after), unfinished

    def _stage(self, found: Found, copy: Copy, after: int) -> Staged:
        """Stage the lines past `after`, under their numbers in the file."""
        try:
            staged = self.intake.stage(self.table, copy.path, found.name, partition=found.partition)
        except InputError as error:
            raise InputError(str(error).replace(str(copy.path), found.name)) from None
        self.intake.trim(after, shift=copy.skipped)
        return staged

    def _take(self, original: Original, copy: Copy, staged: Staged) -> None:
        found, former = original.found, self.visits.former_parts(original.found)
        plain = staged.last_line == copy.newlines + bool(copy.whole.tail)
        plain &= "\n".encode(self.intake.model.encoding).endswith(b"\n")
        part = replace(copy.whole, lines=staged.last_line + copy.skipped, plain=plain)
        if self._goes_by_arrival(staged):
            part = replace(part, heads=copy.heads())
        if part.tail and copy.path.suffix not in JSON_LINES:  # no cut line is valid JSON
            self.last_lines.trust(self.table, part, found)
        if former and not copy.skipped and len(original.matches(by_size(former))) == len(former):
            self.intake.reread.add((self.table, found.name))
        self.intake.take(self.table, found.name)
        self.visits.remember(found, part)

    def _is_half_a_repeat(self, copy: Copy, staged: Staged) -> bool:
        """Whether it begins like a longer file that was read, and stops in mid-line.

        Once whole it will be known, but until then its old lines would undo later corrections.
        """
        if not copy.whole.tail or not self._goes_by_arrival(staged) or not (heads := copy.heads()):
            return False
        longer = (parts for size, parts in self.visits.known.items() if size > copy.whole.size)
        return any(part.heads[: len(heads)] == heads for parts in longer for part in parts.values())

    def _goes_by_arrival(self, staged: Staged) -> bool:
        dated = self.table == "labels" and "timestamp" in staged.columns
        return "label" in staged.columns and not dated

    def _is_ours(self, original: Original) -> bool:
        """A file that both globs match holds predictions if it has scores, and else labels."""
        reading = self.intake.model.reading
        if self.table == "labels" and "label_timestamp" in reading.columns:
            wanted, present = reading.columns["label_timestamp"], True
        else:
            wanted, present = reading.columns.get("score", "score"), self.table == "predictions"
        expect = headers_for("predictions", reading)
        found, db = original.found, self.intake.db
        with closing(open_table(db, found.path, reading, name=found.name, expect=expect)) as raw:
            return (raw.column(wanted) is not None) == present
