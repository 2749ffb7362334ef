"""Charts as inline SVG or as a matplotlib figure.

A chart's own drawing holds no text of the user's. Names go in its title, which a page sets as
HTML and a figure as literal text.
"""

import io
import textwrap
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, MUTED, FAINT, RULE = "#1b2430", "#5b6673", "#a3acb7", "#e4e8ec"
TEAL, ORANGE, BLUE, SAND = "#0b7a6e", "#c4420c", "#1f5fae", "#f8f1dc"

CARD, HALF, WIDE = (312, 290), (484, 250), (1000, 270)

_POINTS_PER_INCH = 72
_TEXT = 11.5
_MARGINS = (62, 40, 14, 8)
"""Left, bottom, right and top, in points. Fixed, since fitting them would draw each chart twice."""
_LEGEND = 28

_ONE_AT_A_TIME = threading.Lock()
"""matplotlib's settings and its font cache are global."""


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[Axes], None]
    size: tuple[int, int] = HALF
    legend: bool = True

    def svg(self) -> Markup:
        width, height = self.size
        settings = {"svg.fonttype": "none", "svg.hashsalt": self.title, "font.size": _TEXT}
        with _ONE_AT_A_TIME, mpl.rc_context():
            mpl.rcdefaults()
            mpl.rcParams.update(settings)  # type: ignore[arg-type]
            figure = Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH), frameon=False)
            axes = figure.add_axes((0, 0, 1, 1))
            left, bottom, right, top = _MARGINS
            top += _LEGEND * _paint(self, axes)
            if not axes.get_xlabel():  # Dates need no label, but the last may be wide.
                bottom, right = bottom - 16, right + 14
            inner = (width - left - right) / width, (height - bottom - top) / height
            axes.set_position((left / width, bottom / height, *inner))
            figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
        return _inline(text.getvalue(), self.title)


class Plot(Figure):
    """Shows itself in a notebook, which a figure made without pyplot does not."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def figure_of(rows: Sequence[Sequence[Chart]]) -> Figure:
    """Each row has one wide chart, or up to three others."""
    rows = [row for row in rows if row]
    figure = Plot((13, 3.9 * max(len(rows), 1)), layout="constrained")
    if not rows:
        figure.text(0.5, 0.5, "No outcomes to show", ha="center", color=MUTED)
        return figure
    grid = figure.add_gridspec(len(rows), 3, hspace=0.08, wspace=0.05)
    for down, row in enumerate(rows):
        for across, chart in enumerate(row):
            axes = figure.add_subplot(grid[down, :] if chart.size == WIDE else grid[down, across])
            pad = 8 + _LEGEND * _paint(chart, axes)
            for line in axes.lines:  # An empty one would count as lying in the figure's corner.
                line.set_in_layout(False)
            title = textwrap.fill(chart.title, 40, max_lines=2, placeholder="...")
            axes.set_title(title, loc="left", pad=pad, parse_math=False, usetex=False)
    return figure


def _paint(chart: Chart, axes: Axes) -> bool:
    """Returns whether the chart has a legend."""
    axes.set_axisbelow(True)
    axes.patch.set_visible(False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(FAINT)
    axes.tick_params(length=0, pad=6, labelcolor=MUTED, labelsize=_TEXT)
    axes.grid(axis="y", color=RULE, linewidth=0.8)
    chart.draw(axes)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=MUTED, fontsize=_TEXT)
    if not (chart.legend and axes.get_legend_handles_labels()[0]):
        return False
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=8,
        frameon=False,
        fontsize=_TEXT,
        labelcolor=MUTED,
        borderpad=0,
        borderaxespad=1.4,
        handlelength=1.4,
        handletextpad=0.5,
        columnspacing=1.0,
    )
    return True


def _inline(document: str, title: str) -> Markup:
    """With attributes in place of styles, which a strict Content-Security-Policy would refuse."""
    root = ElementTree.fromstring(document)
    for element in root.iter():
        element.tag, element.tail = element.tag.rpartition("}")[2], None
        given = {name.rpartition("}")[2]: " ".join(v.split()) for name, v in element.items()}
        styles = (style.partition(":") for style in given.pop("style", "").split(";"))
        given |= {name.strip(): value.strip() for name, _, value in styles if value}
        unwanted = {"font-family", "white-space", *["id"] * (element.tag == "g")}
        element.attrib = {name: value for name, value in given.items() if name not in unwanted}
        element.text = element.text if element.tag == "text" else None
    root[:] = [child for child in root if child.tag != "metadata" and child.find("style") is None]
    root.attrib = {"class": "chart", "viewBox": root.attrib["viewBox"], "role": "img"}
    root.set("aria-label", title)
    return Markup(ElementTree.tostring(root, encoding="unicode"))
