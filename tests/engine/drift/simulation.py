"""Roll-ups of simulated periods, and a stand-in for the monitor that acts on decisions."""

import json
from dataclasses import dataclass, field

import numpy as np

from calwatch.decisions.wording import drift as words
from calwatch.engine import drift
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.drift import storage
from calwatch.engine.logodds import expit
from calwatch.engine.outcomes import Column, Outcomes

CHANNELS = {"app": 0.3, "shop": 0.2, "web": 0.5}
COUNTRIES = dict(
    zip("ABCDEFGHIJ", (0.3, 0.2, 0.12, 0.1, 0.08, 0.06, 0.05, 0.04, 0.03, 0.02), strict=True)
)
SEGMENTS = (("channel",), ("country",))
APP = (("channel", "app"),)
EMPTY = Outcomes(np.zeros(0), np.zeros(0), np.zeros(0))


def daily(**settings):
    return drift.Policy(365.25, **{"segments": SEGMENTS, **settings})


def weekly(**settings):
    return drift.Policy(365.25 / 7, **{"segments": SEGMENTS, **settings})


def period(random, rows, truth=lambda z, app: z, scores=(-6.0, 0.5)):
    """`truth(z, app)` gives the true log-odds; `app` is 1 for the rows of that channel."""
    z = np.arange(*scores, 0.25) + 0.01
    shares = np.exp(-0.5 * (z + 3.0) ** 2)
    shares = np.einsum("i,j,k", list(CHANNELS.values()), list(COUNTRIES.values()), shares)
    counts = random.multinomial(rows, shares.ravel() / shares.sum()).reshape(shares.shape)
    channel, country, bins = np.nonzero(counts)
    n = counts[channel, country, bins]
    positives = random.binomial(n, expit(truth(z[bins], 1.0 * (channel == 0))))
    columns = {"channel": _column(CHANNELS, channel), "country": _column(COUNTRIES, country)}
    return Outcomes(z[bins], 1.0 * n, 1.0 * positives, columns)


def _column(values, codes):
    present, codes = np.unique(codes, return_inverse=True)
    return Column(tuple(list(values)[i] for i in present), codes)


def history(truth, periods, rows=4000, seed=0, **shape):
    """`truth(z, app, t)` gives the true log-odds in period t."""
    random = np.random.default_rng(seed)
    return [
        period(random, rows, lambda z, app, t=t: truth(z, app, t), **shape) for t in range(periods)
    ]


def step(size, start, end=np.inf):
    return lambda z, app, t: z + size * (start <= t < end)


@dataclass
class Monitor:
    policy: drift.Policy
    promotes: bool = True
    restarts: bool = False
    watch: drift.DriftState = field(default_factory=lambda: drift.DriftState.start(Calibrator()))
    periods: list = field(default_factory=list)
    findings: list = field(default_factory=list)
    proposals: list = field(default_factory=list)

    def run(self, periods):
        for sums in periods:
            self.periods.append(sums)
            self._close(len(self.periods) - 1)
        return self

    def _close(self, now):
        waiting = self.watch.proposal
        decision = drift.decide(self.watch, now, self.periods.__getitem__, self.policy)
        self.watch = decision.state
        self.findings += [(now, words.finding(each)) for each in decision.findings]
        if self.watch.proposal not in (None, waiting):
            self.proposals.append((now, self.watch.proposal))
        if decision.rollback is not None:
            self.findings.append((now, words.rolled_back(decision.rollback)))
            self.watch = self.watch.repaired(decision.rollback.calibrator, now)
        elif self.watch.proposal and self.promotes:
            self.watch = self.watch.repaired(self.watch.proposal.calibrator, now)
        if self.restarts:
            stored = json.dumps(storage.dump(self.watch), allow_nan=False, sort_keys=True)
            self.watch = storage.load(json.loads(stored))

    @property
    def kinds(self):
        return [finding.kind for _, finding in self.findings]

    def only(self, kind):
        """The one finding of this kind, and its period."""
        (found,) = [(finding, now) for now, finding in self.findings if finding.kind == kind]
        return found

    def move(self, z, **segment):
        calibrator = self.watch.calibrator.for_segment({"channel": "web", **segment})
        return calibrator.curve(np.array(z, dtype=float)) - z
