"""Values of a segment column that differ only in how they are written."""

import unicodedata
from collections.abc import Iterable


def look_alikes(values: Iterable[str]) -> tuple[str, str] | None:
    """The first two values that differ only in case, Unicode form or a final full stop."""
    seen: dict[str, str] = {}
    for value in values:
        first = seen.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
        if first != value:
            return first, value
    return None
