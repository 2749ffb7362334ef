"""The demo's outcome in words. Every figure comes from the store."""

from collections.abc import Iterator

from calwatch.certificates.checking import CheckedCertificate
from calwatch.cli.demo import lender
from calwatch.cli.demo.staging import Demo
from calwatch.core.times import DAY, Instant, as_datetime
from calwatch.core.wording import segment_name


def story(demo: Demo) -> Iterator[tuple[str, str]]:
    """Paragraphs, each with its heading."""
    portfolio = demo.portfolio
    yield (
        "Lender",
        f"Simulated: {portfolio.loans:,} loans by channel and region since {_day(portfolio.start)}."
        f" Labels come up to {lender.MATURITY_DAYS} days late.",
    )
    yield (
        "Shift",
        f"Loans made from {_day(portfolio.shifted_from)} are {lender.SHIFT} log-odds riskier than"
        " the model says. calwatch is not told.",
    )
    first_due = portfolio.shifted_from + lender.MATURITY_DAYS * DAY
    headings = {"early_warning": "Warning", "drift": "Alarm", "promoted": "Repair"}
    for event in demo.events:
        if heading := headings.pop(event.kind, None):
            where = "" if event.kind == "promoted" else f", {segment_name(event.segment)}"
            since = "" if event.onset is None else f", since {_day(event.onset)}"
            early = (first_due - event.time) // DAY
            if event.kind == "promoted" and early > 0:
                since = f", {early} days before the first of those loans is due"
            yield heading, f"{_day(event.time)}{where}{since}. {event.summary}"
    raw, repaired = demo.raw, demo.repaired
    yield (
        "Gain",
        f"Of {raw.n:,} due loans made since the repair, {raw.observed_rate:.1%} defaulted: it"
        f" predicts {repaired.mean_probability:.1%}, the raw model {raw.mean_probability:.1%}."
        f" Log loss is {repaired.log_loss:.4f} against {raw.log_loss:.4f}.",
    )
    yield (
        "Plans",
        f"{len(demo.plans)} declined applicants hold a treecf certificate: a plan to reach a"
        f" risk of {lender.TARGET:.0%}. Under the repaired calibrator:",
    )


def plans_by_buffer(plans: list[CheckedCertificate]) -> list[list[object]]:
    """Rows of: buffer, plans, broken, still holding, and an example."""
    rows: list[list[object]] = []
    for buffer in sorted({plan.certificate.own_buffer or 0.0 for plan in plans}):
        group = [plan for plan in plans if (plan.certificate.own_buffer or 0.0) == buffer]
        broken = sum(plan.status == "invalid" for plan in group)
        mostly_broken = 2 * broken > len(group)
        example = next(plan for plan in group if (plan.status == "invalid") == mostly_broken)
        fate = "broke" if mostly_broken else "saved by the buffer" if buffer else "held"
        rows.append(
            [
                f"{buffer:g}",
                len(group),
                broken,
                len(group) - broken,
                f"{fate}: {example.certificate.given.subject}, ...",
            ]
        )
    return rows


def _day(at: Instant) -> str:
    return f"{as_datetime(at - at % DAY):%Y-%m-%d}"
