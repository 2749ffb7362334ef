import json

from calwatch.certificates import ledger
from calwatch.core.times import instant
from tests.sites import day


def plans(first, last):
    return "".join(
        json.dumps({"id": f"c{i}", "logit": -3, "hi": 0.1}) + "\n" for i in range(first, last)
    )


def kept(site):
    with site.read() as connection:
        return sum(ledger.counts(connection, "m", instant(day(1))).values())


def test_a_growing_file_is_added_without_a_false_alarm(any_site):
    any_site.configure(certificates="inbox/*.jsonl")
    for text, count in (("", 0), (plans(0, 1)[:9], 0), (plans(0, 3)[:-9], 2), (plans(0, 4), 4)):
        any_site.drop("plans.jsonl", text)
        assert (any_site.cycle(1), kept(any_site)) == ([], count)


def test_refusals_are_told_once(site):
    site.configure(certificates="inbox/c*")
    site.drop("c1.jsonl", plans(0, 2) + '{"id": "no score"}\n')
    site.drop("c2.csv", "a,b\n1,2\n")
    refused, unread = site.cycle(1)
    assert (refused.cause, unread.cause) == ("certificates_refused", "file_refused")
    assert "inbox/c1.jsonl, line 3" in refused.summary
    assert "inbox/c2.csv" in unread.summary
    site.drop("c1.jsonl", plans(0, 2) + '{"id": "no score"}\n' + plans(2, 3))
    assert (site.cycle(2), kept(site)) == ([], 3)
