"""The options that say what treecf does not write in a certificate."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calwatch.cli import table_options
from calwatch.errors import InputError

if TYPE_CHECKING:
    from calwatch.certificates.checking import Masterscale
    from calwatch.certificates.reading import Record
    from calwatch.certificates.records import Metadata
    from calwatch.tables.reading import Reading


def _beside(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=help, rich_help_panel="Beside the certificates"
    )


Subject = Annotated[str | None, _beside(metavar="ID", help="Whom they were given to.")]
Segment = Annotated[
    list[str] | None, _beside("--segment", "-s", metavar="COL=VALUE", help="Their segment.")
]
Version = Annotated[
    str | None, _beside("--model-version", metavar="V", help="The version they were made for.")
]
Expires = Annotated[
    str | None, _beside(metavar="WHEN", help="A last day, or a time since made such as 90d.")
]
Target = Annotated[
    tuple[float, float] | None,
    _beside(metavar="LO HI", help="The calibrated target, for those that hold none."),
]
Buffer = Annotated[
    float | None, _beside(metavar="LOGIT", help="The buffer, for those that hold none.")
]
SideTable = Annotated[
    Path | None,
    _beside("--subjects", metavar="FILE", help="A table of the above, by id or row by row."),
]
Encoding = Annotated[str | None, _beside(metavar="NAME", help="Of tables, such as cp1252.")]


def given(context: typer.Context) -> Metadata:
    from calwatch.certificates.parsing import metadata
    from calwatch.certificates.records import NOTHING, BrokenRecordError

    options = context.params
    pairs = [item.partition("=") for item in options["segment"] or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise InputError("write --segment as COL=VALUE, such as --segment channel=web")
    stated = {name: options[name] for name in ("subject", "version", "expires", "buffer")}
    stated["segment"] = {name: value for name, _, value in pairs}
    stated["target"] = list(options["target"]) if options["target"] else None
    try:
        found = metadata(stated, ())
    except BrokenRecordError as error:
        raise InputError(f"in the options, {str(error).replace('its ', 'the ', 1)}") from None
    return NOTHING if found == NOTHING else found


def masterscale(text: str) -> Masterscale:
    from calwatch.certificates.checking import Masterscale
    from calwatch.certificates.storeless import read_masterscale

    if "=" in text and not text.endswith(".json"):
        return Masterscale.of_upper_bounds(table_options.masterscale(text))
    return read_masterscale(Path(text))


def records(
    context: typer.Context, files: Sequence[Path], columns: Collection[str], reading: Reading
) -> Iterator[Record]:
    """The records of the files, with what the options say of them."""
    from calwatch.certificates.reading import read_file, with_side_table

    beside, side = given(context), context.params["side_table"]
    reading = replace(reading, encoding=context.params["encoding"] or reading.encoding)
    found = (record for path in files for record in read_file(path, beside, columns, reading))
    return with_side_table(found, Path(side), columns, reading) if side else found
