"""The money and grades of `check` and `gate`, in the terminal."""

from typing import TYPE_CHECKING

from calwatch.cli.output import print_table, say
from calwatch.core.wording import percent

if TYPE_CHECKING:
    from calwatch.analysis.checking import Check


def print_money_and_grades(result: "Check") -> None:
    if result.grades:
        header = ["grade", "up to", "rows", "events", "predicted", "observed", "Jeffreys p"]
        rows = [
            [g.name, percent(g.high), g.n, g.positives, *map(percent, rates), g.p_value]
            for g in result.grades
            for rates in [(g.mean_probability, g.observed_rate)]
        ]
        say()
        print_table(header, rows)
    if result.settings.money:
        say(f"\nIf you {result.settings.money.describe()}:", "bold")
    for change, effect in result.money.items():
        say(f"  {effect.describe(change)}")
