import pandas as pd

from calwatch.core.times import HOUR, instant
from calwatch.store import models
from tests.sites import day, portfolio


def test_stray_label_times_do_not_move_the_feed(on_postgresql, site):
    predictions, labels = portfolio(days=4, per_day=300)
    labels = labels[labels.timestamp < day(4)].copy()
    labels.loc[:2, "timestamp"] = [
        pd.Timestamp(at) for at in ("2199-01-01T00Z", day(5.5), day(4.3))
    ]
    on_postgresql.feed(predictions, labels)
    site.configure(warehouse=True, **on_postgresql.sources).cycle(4.4)
    with site.read() as connection:
        assert 0 < instant(day(4)) - models.find(connection, "m").labels_to < HOUR
