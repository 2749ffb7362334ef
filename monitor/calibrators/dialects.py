"""How databases differ in the little SQL that a calibrator needs."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from calwatch.errors import InputError


def _standard_text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _mysql_text(value: str) -> str:
    """In hexadecimal, unless it reads the same in every character set and SQL mode."""
    plain = re.fullmatch(r"[\w .+-]*", value, re.ASCII)
    return _standard_text(value) if plain else f"X'{value.encode().hex()}'"


@dataclass(frozen=True)
class Dialect:
    preamble: str = ""
    quote: str = '"'
    double: str = "DOUBLE PRECISION"
    varchar: str = "VARCHAR"
    text: Callable[[str], str] = _standard_text
    without_zeros: str = "RTRIM({}, '0')"
    exact: str = "{}"
    """Makes text compare by its bytes, whatever its collation."""
    has_booleans: bool = True
    bits: tuple[str, ...] = ()
    """The text of a BIT(1) that holds 0, and 1."""

    def name(self, column: str) -> str:
        return self.quote + column.replace(self.quote, 2 * self.quote) + self.quote


_MYSQL = Dialect(
    quote="`",
    double="DOUBLE",
    varchar="CHAR CHARACTER SET utf8mb4",
    text=_mysql_text,
    without_zeros="TRIM(TRAILING '0' FROM {})",
    exact="CAST({} AS BINARY)",
    has_booleans=False,
    bits=("\0", "\1"),
)
_DIALECTS = {
    # MySQL would take "score" for text. It alone runs such a comment, and fails on its words.
    "standard": Dialect(preamble="/*! FOR MySQL or MariaDB, export with the dialect mysql */\n"),
    "postgresql": Dialect(),
    "duckdb": Dialect(),
    "trino": Dialect(),
    # In double quotes, SQLite takes the name of a column that is missing for text.
    "sqlite": Dialect(quote="`", has_booleans=False),
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}


def dialect_named(name: str) -> Dialect:
    if name.lower() not in _DIALECTS:
        raise InputError(f"no SQL dialect is named {name!r}; choose from {', '.join(_DIALECTS)}")
    return _DIALECTS[name.lower()]
