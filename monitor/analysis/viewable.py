"""What the results of `check`, `gate` and `replay` have in common: they can be looked at."""

from pathlib import Path
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calwatch.report import Result


class Viewable:
    def plot(self) -> "Figure":
        """The main charts of the report, as one matplotlib figure."""
        from calwatch.report import figure

        return figure(cast("Result", self))

    def write_html(self, path: str | Path) -> None:
        """Write the report: one file that needs no network."""
        from calwatch.report import write_html

        write_html(cast("Result", self), path)

    def _repr_html_(self) -> str:
        from calwatch.report import notebook_html

        return notebook_html(cast("Result", self))
