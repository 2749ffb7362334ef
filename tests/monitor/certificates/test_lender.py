import pandas as pd
import pytest
from scipy.special import expit, logit

from calwatch.calibrators import Calibrator
from calwatch.cli.demo import lender
from calwatch.core.times import DAY, as_datetime, instant


def test_the_lender_drifts_as_it_says_and_only_large_buffers_survive(tmp_path, check):
    end = instant("2027-01-01")
    made = lender.write(tmp_path, end)
    labels = pd.read_csv(made.labels, parse_dates=["timestamp"])
    loans = pd.read_csv(made.predictions, parse_dates=["timestamp"])
    assert labels.timestamp.max() <= as_datetime(end)
    due = loans[loans.timestamp < as_datetime(end - lender.MATURITY_DAYS * DAY)]
    outcome = labels.set_index("id").label[due.id].to_numpy()
    late = (due.timestamp >= as_datetime(made.shifted_from)).to_numpy()
    truth = expit(logit(due.score.to_numpy()) + lender.SHIFT * late)
    for part in (late, ~late):
        assert outcome[part].mean() == pytest.approx(truth[part].mean(), abs=0.006)

    assert {(v["status"], v["provenance"]) for v in check("certificates.jsonl")} == {
        ("valid", "confirmed")
    }
    after = check("certificates.jsonl", Calibrator().shifted(lender.SHIFT))
    broken = {verdict["buffer_logit"] for verdict in after if verdict["status"] == "invalid"}
    assert broken == {0.0, 0.3}
