"""Verdicts as a JSON document."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TextIO

from pydantic_core import to_json

from calwatch.certificates.checking import CheckedRecord

_JSON_BATCH = 256
"""Certificates serialised at a time."""


def write_json(file: TextIO, head: Mapping[str, object], verdicts: Iterable[CheckedRecord]) -> int:
    """Write one document in parts, so that a ledger is never held whole. Returns their number."""
    file.write(to_json({**head, "certificates": []}, ensure_ascii=True).decode().removesuffix("]}"))
    stream, count = (verdict.to_dict() for verdict in verdicts), 0
    while part := list(islice(stream, _JSON_BATCH)):
        file.write("," * (count > 0) + to_json(part, ensure_ascii=True)[1:-1].decode())
        count += len(part)
    file.write("]}\n")
    return count
