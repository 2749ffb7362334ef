"""Telling apart the predictions that several versions made for one id."""

from calwatch.ingest.intake import Intake
from calwatch.ingest.merge_rule import contradicts
from calwatch.ingest.readings import Readings


def match_versions(intake: Intake, readings: Readings) -> None:
    """Give the same version to the stored and the arrived rows that are one prediction.

    A row whose version is blank or was misread takes the lowest one that agrees with it in time and
    score. For a stored row, that goes in `becomes`. This leaves the view `standing`, of the stored
    predictions as far as they were read under the present settings.
    """
    misread = readings.misread("version")
    trusted = (f"if({readings.misread(c)}, NULL, {c}) AS {c}" for c in ("ts", "score", "trials"))
    intake.db.execute(f"""
        CREATE OR REPLACE VIEW standing AS
        SELECT rowid AS stored_row, id, becomes AS version, reading, {", ".join(trusted)}
        FROM stored s WHERE s.score NOT NULL;

        UPDATE stored SET becomes = renamed.version FROM (
            SELECT s.stored_row, a.version
            FROM (FROM standing WHERE version = '' UNION
                FROM standing ANTI JOIN arrived_predictions USING (id, version)) s
            JOIN (FROM arrived_predictions ANTI JOIN standing USING (id, version)) a USING (id)
            WHERE (s.version = '' OR {misread}) AND {contradicts("a", "s")} IS NOT TRUE
            QUALIFY dense_rank() OVER (PARTITION BY stored_row ORDER BY a.version)
                = dense_rank() OVER (PARTITION BY id, a.version ORDER BY stored_row)
        ) renamed WHERE stored.rowid = stored_row;

        UPDATE arrived_predictions SET version = renamed.version FROM (
            SELECT position, min(named.version) AS version
            FROM (FROM arrived_predictions WHERE version = '') a JOIN (
                SELECT id, version, ts, score FROM standing
                UNION ALL SELECT id, version, ts, score FROM arrived_predictions) named USING (id)
            WHERE named.version <> '' AND {contradicts("a", "named")} IS NOT TRUE GROUP BY position
        ) renamed WHERE arrived_predictions.position = renamed.position""")


def place_versions(intake: Intake) -> None:
    """Number the merged rows of each id that has several, in order of version."""
    intake.db.execute("""
        UPDATE merged SET place = placed.place, was_stored = placed.was_stored,
            label_reading = placed.label_reading
        FROM (
            SELECT rowid AS merged_row, bool_or(was_stored) OVER of_id AS was_stored,
                arg_max(label_reading, was_stored) OVER of_id AS label_reading,
                if(count(*) OVER of_id > 1, row_number() OVER (of_id ORDER BY version) - 1, NULL)
                    AS place
            FROM merged WINDOW of_id AS (PARTITION BY id)
        ) placed WHERE merged.rowid = merged_row""")
