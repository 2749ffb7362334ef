"""Which of a subject's rows count as evidence, in SQL for DuckDB, PostgreSQL and Trino.

Time is cut into windows of one maturity, at an offset that is hashed from the subject. Of each
version's rows in a window, the earliest counts; ties go to the lowest id. Where maturity counts
from a column, each of its dates is a window. A row with no subject always counts.
"""

from sqlalchemy import BigInteger, FromClause, and_, cast, func, literal

from calwatch.rollups.layout import Layout
from calwatch.rollups.query import Sql

_HEX_DIGITS = 15
"""Of a hash: the most that make a positive 64-bit integer."""


def competes(rows: FromClause) -> Sql:
    """Whether a row has a subject, and stands for any rows at all."""
    sizes = (rows.c[name] > 0 for name in ("sample_weight", "trials") if name in rows.c)
    return and_(rows.c.subject.is_not(None), *sizes)


def window(rows: FromClause, layout: Layout, dialect: str) -> Sql:
    if layout.anchor:
        return rows.c.anchor
    length = cast(literal(max(layout.maturity, 1)), BigInteger)
    shifted = rows.c.ts + func.mod(hashed(rows.c.subject, dialect), length)
    return shifted - func.mod(shifted, length)


def hashed(text: Sql, dialect: str) -> Sql:
    """The same number in every database."""
    if dialect == "trino":
        digest = func.to_hex(func.md5(func.to_utf8(text)))
        return func.from_base(func.substr(digest, 1, _HEX_DIGITS), 16)
    digits = func.substr(func.md5(text), 1, _HEX_DIGITS)
    if dialect == "postgresql":
        from sqlalchemy.dialects.postgresql import BIT  # too slow to load in every cycle

        return cast(cast(func.concat("x", digits), BIT(4 * _HEX_DIGITS)), BigInteger)
    return cast(func.concat("0x", digits), BigInteger)
