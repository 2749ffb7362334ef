import pytest

from calwatch.ingest.partitions import even_bounds, ranges, relative_size
from calwatch.tables import workspace


@pytest.mark.parametrize("count", [1, 31, 32, 33, 70])
def test_each_row_comes_once_in_its_own_range_however_many_passes_it_takes(count):
    bounds = [10 * (i + 1) for i in range(count)]
    values = [n for n in range(0, 10 * count + 10, 3) if not 95 < n < 135]
    with workspace() as db:
        parts = [f"SELECT unnest({values[i::2]}) AS n" for i in (0, 1)]
        found = [
            sorted(n for (n,) in db.execute(query).fetchall()) if query else []
            for query in ranges(db, parts, "n", [*map(str, bounds)])
        ]
    assert found == [[n for n in values if n // 10 == i] for i in range(count + 1)]


def test_wide_rows_are_cut_into_more_ranges():
    with workspace() as db:
        rows = "SELECT range AS value, {} AS size FROM range(10000)"
        usual, wide = (
            even_bounds(db, rows.format(relative_size([f"repeat('x', {n})"])), 2500)
            for n in (36, 344)
        )
    assert (len(usual), len(wide)) == (3, 15)
