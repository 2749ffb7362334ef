"""Reading the files of the config's `certificates` glob into the ledger."""

from dataclasses import dataclass
from pathlib import Path

from calwatch.certificates.intake import add_file
from calwatch.config import Model
from calwatch.errors import InputError
from calwatch.ingest.sources.snapshot import Original, UnfinishedError
from calwatch.ingest.sources.visits import Visits
from calwatch.store import Store, models


@dataclass(frozen=True)
class CertificateReader:
    store: Store
    model: Model
    visits: Visits
    scratch: Path

    def read(self, original: Original, overdue: bool) -> None:
        """The ledger knows repeats, so a file that has grown is simply added again."""
        if any(not match.following for match in original.matches(self.visits.known)):
            return
        found, copy = original.found, original.copy(self.scratch)
        try:
            with self.store.write(self.model.name) as connection:
                added = add_file(connection, self.model, copy.path, self.visits.now)
                if added.new or added.amended:
                    models.update(connection, self.model.name, wake_at=None)
        except InputError as error:
            fault = UnfinishedError if copy.whole.tail or original.kind == ".json" else InputError
            raise fault(str(error).replace(str(copy.path), found.name)) from None
        if added.refused:
            first = added.refusals[0]
            place = first.place.replace(str(copy.path), found.name)
            if copy.whole.tail and not overdue and place.endswith(f"line {copy.newlines + 1}"):
                raise UnfinishedError(f"{place}: it is cut short")
            summary = (
                f"{found.name}: {added.refused:,} of its certificates cannot be used."
                f" The first is {place}: {first.reason}"
            )
            occasion = [found.name, added.refused, place, first.reason]
            self.visits.notify(found, "certificates_refused", summary, occasion)
        self.visits.remember(found, copy.whole)
