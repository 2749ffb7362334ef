"""What the report on a `check` or a `gate` shows."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from calwatch.analysis.checking import Check
from calwatch.analysis.gating import Gate
from calwatch.core.times import DAY, HOUR, Instant, Period
from calwatch.engine.calibrator import Calibrator
from calwatch.engine.logodds import Floats
from calwatch.engine.outcomes import quantiles
from calwatch.report import charts
from calwatch.report.calibration import Calibration
from calwatch.report.drawing import Chart
from calwatch.report.timeline import Grid, Timeline

_SHARES = np.linspace(0, 0.99, 100)


@dataclass(frozen=True)
class Checked:
    check: Check
    gate: Gate | None = None

    @cached_property
    def calibration(self) -> Calibration | None:
        check, settings = self.check, self.check.settings
        if not check.overall.n:
            return None
        shifts = (*check.shifts, *(() if self.gate is None else self.gate.shifts))
        region = settings.decision_region
        return Calibration.of(check.rows, check.results, shifts, region, settings.tolerance)

    @property
    def findings(self) -> list[str]:
        """Without those that the sentence on opposite errors has made already."""
        if self.gate is not None:
            return list(self.gate.reasons)
        pair = (self.calibration and self.calibration.opposites()) or ()
        said = tuple(group.name + then for group in pair for then in (": ", " errs "))
        return [finding for finding in self.check.verdict.findings if not finding.startswith(said)]

    @cached_property
    def span(self) -> tuple[Instant, Instant] | None:
        """The first and last timestamp of the measured rows."""
        times = self.check.rows.timestamp
        known = None if times is None else times[times >= 0]
        if known is None or not len(known):
            return None
        return Instant(int(known.min())), Instant(int(known.max()))

    @cached_property
    def timeline(self) -> Timeline | None:
        if not self.span or self.span[0] == self.span[1]:
            return None
        length, overall = self.span[1] - self.span[0], self.check.overall
        step = next((step for step in (DAY, HOUR) if length > 8 * step), HOUR // 60)
        period = self.check.period or Period(step)
        rarer = min(overall.positives, overall.n - overall.positives)
        first, last = map(period.containing, self.span)
        # A period that was asked for is kept, however few events it holds.
        grid = Grid.over(period, first, last, np.inf if self.check.period else rarer)
        return Timeline(grid, self.check.rows)

    def over_time(self) -> list[Chart]:
        if not (self.timeline and self.calibration):
            return []
        worst = self.calibration.groups[1:3]
        shown = worst if any(group.off for group in worst) else ()
        return self.timeline.charts([(), *(group.segment for group in shown)])

    @property
    def calibrator(self) -> Calibrator | None:
        fitted = None if self.gate is None else self.gate.fitted
        return fitted.calibrator if fitted else self.check.settings.calibrator

    def curves(self) -> Chart | None:
        if not (self.calibrator and self.calibration):
            return None
        named = {"raw score": Calibrator(), "calibrated": self.calibrator}
        scores = np.quantile(self.check.rows.score, np.linspace(0.005, 0.995, 9))
        draw = partial(charts.curves, named=named, scores=scores, region=self.calibration.region)
        return Chart("The calibrator", draw)

    def labels(self) -> list[Chart]:
        check, found = self.check, []
        if delays := self._delays():
            maturity = check.settings.maturity
            fixed = maturity.plus if maturity and not maturity.column else None
            draw = partial(charts.delays, named=delays, maturity=fixed and fixed / DAY)
            found.append(Chart("How long labels took", draw))
        if check.coverage.unlabelled and check.overall.n:
            counts = zip(check.overall.buckets, check.unlabelled_by_bucket(), strict=True)
            shares = [b.n / (b.n + missing) if b.n + missing else np.nan for b, missing in counts]
            found.append(Chart("Label coverage", partial(charts.coverage, shares=shares)))
        return found

    def plots(self) -> list[list[Chart]]:
        cards = [chart for _, chart in self.calibration.cards()] if self.calibration else []
        return [cards[:3], cards[3:], self.over_time()[:1]]

    def _delays(self) -> dict[str, tuple[Floats, Floats]]:
        rows, found = self.check.rows, {}
        if rows.delay is None:
            return {}
        for name, weight in (
            ("positives", rows.positives),
            ("negatives", rows.rows - rows.positives),
        ):
            known = (weight > 0) & (rows.delay >= 0)
            if (ages := rows.delay[known].astype(np.float64)).any():
                found[name] = quantiles(ages, weight[known], _SHARES), _SHARES
        return found
