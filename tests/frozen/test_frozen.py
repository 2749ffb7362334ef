import pytest

from tests.frozen.scenarios import SCENARIOS, record, recorded


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_replay_decides_as_recorded(name):
    found, expected = record(SCENARIOS[name]()), recorded(name)
    assert len(found["events"]) == len(expected["events"]), found["events"]
    for event, frozen in zip(found["events"], expected["events"], strict=True):
        assert event | {"size": 0} == frozen | {"size": 0}
        assert event.get("size") == pytest.approx(frozen.get("size"), abs=1e-4)
    assert found["calibrators"] == [
        {channel: pytest.approx(served, abs=1e-4) for channel, served in calibrator.items()}
        for calibrator in expected["calibrators"]
    ]
