"""A segment's value has one spelling, wherever it is read or looked up."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import calwatch
from calwatch.calibrators import Calibrator, read, write
from calwatch.certificates.parsing import metadata
from calwatch.engine.calibrator import CalibratorError, segment_text
from calwatch.serving import LiveCalibrator
from calwatch.tables import Reading, stage, workspace
from tests.scored import scored

SPELLINGS = {"True": "true", " FALSE ": "false", "2.0": "2", "-30.00": "-30", "0.0": "0"}
SPELLINGS |= {same: same for same in ("10", "1.10", "2.5", "v1.0", "1.0.0", "Blue", "Aa", "007")}
CALIBRATOR = Calibrator(offsets={"new": {"True": 1.0}, "tier": {"2.0": 0.5, "": -0.25}})
ROWS = pd.DataFrame({"score": 0.5, "label": 1, "new": [True, False, True], "tier": [2, 1, np.nan]})
EXPECTED = pytest.approx(expit([1.5, 0, 0.75]))


@pytest.mark.parametrize("score", ["0.5", "\uff10.5"], ids=["plainly", "carefully"])
def test_the_reader_spells_segments_as_the_engine_does_and_no_other_column(score):
    table = pd.DataFrame({"id": "7.0", "version": "1.0", "score": score, "kind": list(SPELLINGS)})
    with workspace() as db:
        stage(db, table, "predictions", Reading(segments=("kind",)), "t", require=())
        found = db.execute("SELECT id, version, s0 FROM t ORDER BY line").fetchall()
    assert found == [("7.0", "1.0", value) for value in SPELLINGS.values()]
    assert list(map(segment_text, SPELLINGS)) == list(SPELLINGS.values())


def test_files_frames_and_serving_find_the_same_offsets(cli):
    write("c.json", CALIBRATOR)
    ROWS.to_csv("in.csv", index=False)
    ROWS.to_parquet("in.parquet")
    for name in ("in.csv", "in.parquet"):
        cli("apply", name, "--calibrator", "c.json", "-o", "out.csv")
        assert list(pd.read_csv("out.csv").probability) == EXPECTED
    assert list(calwatch.check(ROWS, calibrator="c.json").rows.probability) == EXPECTED
    with LiveCalibrator("c.json") as live:
        for rows in (ROWS, pd.read_csv("in.csv", dtype=str)):
            assert live.predict_proba(ROWS.score, dict(rows.items())) == EXPECTED


def test_an_imported_calibrator_is_respelt_unless_two_offsets_would_merge(tmp_path):
    document = Calibrator().to_dict() | {"offsets": {"new": {"TRUE": 1.0}}}
    (tmp_path / "c.json").write_text(json.dumps(document))
    assert read(tmp_path / "c.json").calibrator.offsets == {"new": {"true": 1.0}}
    with pytest.raises(CalibratorError, match="two offsets for '2'"):
        Calibrator(offsets={"tier": {"2": 0.1, "2.0": 0.2}})


def test_a_certificates_segment_is_respelt_but_not_its_version():
    given = metadata({"new": "True", "tier": "2.0", "version": "1.0"}, ["new", "tier"])
    assert (given.segment, given.version) == ((("new", "true"), ("tier", "2")), "1.0")


def test_a_version_that_is_also_a_segment_keeps_its_name():
    gate = calwatch.gate(scored(2000).assign(version="1.0"), segments="version", fit=True)
    assert gate.fitted.model_version == "1.0"
