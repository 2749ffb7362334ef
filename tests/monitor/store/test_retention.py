import pandas as pd
import pytest

from calwatch.core.times import instant
from calwatch.cycle import run_cycle
from calwatch.store import events, models
from calwatch.store.schema import predictions as predictions_table
from calwatch.store.schema import retired
from tests.sites import Site, day, portfolio

PREDICTIONS, LABELS = portfolio(days=30, per_day=100, shift=1.5, shift_from=12)


def stored(site):
    with site.read() as connection:
        return pd.DataFrame(connection.execute(predictions_table.select()).mappings())


def figures(site):
    with site.read() as connection:
        record = models.find(connection, "m")
        counts = record.predictions, record.labels, record.unmatched, record.set_aside
        return counts, site.rollups(), events.search(connection)


@pytest.fixture
def full(tmp_path):
    """A deployment that keeps everything."""
    (tmp_path / "full").mkdir()
    return Site(tmp_path / "full", "sqlite:///full.db").configure().feed(PREDICTIONS, LABELS)


def test_old_rows_go_and_count_once_however_they_come_again(any_site, full):
    full.cycle(31)
    any_site.configure(retention="10d").feed(PREDICTIONS, LABELS).cycle(31)
    assert instant(day(19)) <= stored(any_site).ts.min() < instant(day(19.1))
    assert figures(any_site) == figures(full)
    any_site.feed(PREDICTIONS[::-1], LABELS[["id", "label"]], tag="again").cycle(31)
    assert figures(any_site) == figures(full)


def test_an_old_row_that_is_new_still_counts(site, full):
    full.cycle(31)
    site.configure(retention="10d").feed(PREDICTIONS[1:], LABELS).cycle(31)
    site.drop("p_late.parquet", PREDICTIONS[:1])
    site.cycle(31)
    assert figures(site)[:2] == figures(full)[:2]


def test_a_label_that_comes_too_late_is_set_aside(any_site):
    any_site.configure(retention="10d").feed(PREDICTIONS, LABELS[1:]).cycle(31)
    late = LABELS[:2].assign(label=lambda t: 1 - t.label, timestamp=day(31))
    any_site.drop("l_late.csv", late)
    (event,) = any_site.cycle(31)
    assert (event.details["rows"], "retention has removed" in event.summary) == (2, True)


def test_rows_that_are_not_yet_due_stay(site):
    site.configure(retention="2d", maturity="40d").feed(PREDICTIONS, LABELS).cycle(31)
    assert len(stored(site)) == 3000


def test_a_clock_that_jumps_ahead_removes_nothing_more(site):
    site.configure(retention="10d").feed(PREDICTIONS, LABELS).cycle(31)
    before = len(stored(site))
    site.cycle(100)
    assert len(stored(site)) == before


def test_a_rebuild_gives_up_history_only_on_request(site, full, cli):
    site.configure(retention="10d").feed(PREDICTIONS[:500], LABELS[:500], tag="gone")
    site.feed(PREDICTIONS[500:], LABELS[500:]).cycle(31)
    for path in site.folder.glob("inbox/*gone*"):
        path.unlink()
    before = figures(site)
    with site.configure(retention="10d", segments=["channel"]).store() as store:
        failure = run_cycle(store, site.config, instant(day(31))).failures["m"]
    assert "calwatch rebuild" in failure
    assert "--drop-history" in cli("rebuild", code=2).stderr
    counts, rollups, (*earlier, failed) = figures(site)
    assert ((counts, rollups, earlier), failed.cause) == (before, "cycle_failed")

    (event,) = cli("rebuild", "--drop-history", "--json")["events"]
    assert event["cause"] == "history_dropped"
    site.cycle(31)
    full.configure(segments=["channel"]).feed(PREDICTIONS[500:], LABELS[500:]).cycle(31)
    assert figures(site)[:2] == figures(full)[:2]
    assert figures(site)[2][: len(before[2])] == before[2]


@pytest.mark.parametrize(("made", "checked"), [(31, True), (15, True), (31, False)])
def test_a_new_prediction_under_a_removed_id_is_set_aside(any_site, made, checked):
    any_site.configure(retention="10d").feed(PREDICTIONS, LABELS).cycle(31)
    if not checked:  # as in a store of schema 0001
        with any_site.store() as store, store.write("m") as connection:
            connection.execute(retired.update().values(time_check=None))
    rounded = PREDICTIONS.assign(timestamp=PREDICTIONS.timestamp + pd.Timedelta("999ms"))
    any_site.drop("p_again.csv", rounded)
    any_site.drop("p_new.csv", PREDICTIONS[:5].assign(timestamp=day(made)))
    (event,) = any_site.cycle(31)
    assert (event.details["source"], event.details["rows"]) == ("inbox/p_new.csv", 5)
    assert "already used" in event.summary


def test_stray_times_remove_no_other_row(site):
    strays = PREDICTIONS[:2].assign(id=["a", "b"], timestamp=["2199-01-01", "1970-01-02"])
    site.configure(retention="10d").feed(PREDICTIONS, LABELS).drop("p_strays.csv", strays)
    site.cycle(31)
    assert instant(day(19)) <= stored(site).ts.min() < instant(day(19.1))
