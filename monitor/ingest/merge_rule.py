"""Which of an id's predictions and labels count, as DuckDB queries.

The daemon, `replay` and `check` all follow this rule. `check` must start quickly, so this module
imports nothing heavy. Rows have a `position`, in order of arrival.
"""

from calwatch.core.times import SECOND

SAME_TIME, SAME_SCORE = SECOND, 1e-6
"""How far an export may round a prediction that it sends again."""

CONTRADICTED = "its id was already used by a prediction with another timestamp or score"
OTHER_TRIALS = "the same prediction came before with other trials; if they differ, give each an id"


def contradicts(one: str, other: str) -> str:
    """A condition on two predictions under one id: they are not the same prediction."""
    return f"""(abs({one}.ts - {other}.ts) >= {SAME_TIME}
        OR abs({one}.score - {other}.score) > {SAME_SCORE})"""


def dated(labels: str) -> str:
    """A label with no timestamp takes the latest among those of its id that came before it."""
    return f"""
        SELECT position, id, label, coalesce(ts, max(ts) OVER (
            PARTITION BY id ORDER BY position, ts NULLS FIRST ROWS UNBOUNDED PRECEDING)) AS ts
        FROM ({labels})"""


def timeline(dated_labels: str) -> str:
    """Each id's `latest` label, and the earlier ones at which its label changed.

    Labels count in the order of their timestamps. Of two with one time, the later arrival stands.
    """
    return f"""
        SELECT *, lead(id) OVER by_time IS NULL AS latest FROM (
            SELECT id, ts, max(position) AS position, arg_max(label, position) AS label
            FROM ({dated_labels}) GROUP BY id, ts)
        WINDOW by_time AS (PARTITION BY id ORDER BY ts NULLS FIRST)
        QUALIFY latest OR label IS DISTINCT FROM lag(label) OVER by_time"""
