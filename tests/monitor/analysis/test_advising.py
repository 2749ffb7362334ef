from scipy.special import expit

from tests.sites import day, portfolio


def test_the_command_learns_from_a_replay_or_the_registry(site, cli):
    site.configure().feed(*portfolio(shift=0.8))
    ask = ("certificates", "advise", "--for", "20d")
    assert "give --target" in cli(*ask, code=2).stderr
    ask = (*ask, "--target", 0, expit(-2), "--json")
    assert "too short" in cli(*ask, code=2).stderr
    assert 0.5 < cli(*ask, "--replay")["buffer_logit"] < 1.2
    site.cycle(2)
    cli("calibrators", "shift", "--offset", 0.25, "--now", day(25))
    advice = cli(*ask)
    assert (advice["buffer_logit"], advice["moves"], advice["thin"]) == (0.25, 1, True)
