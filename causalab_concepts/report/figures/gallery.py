"""Draws each figure once, for the page and for the files that a paper needs."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from causalab_concepts.errors import replace_unprintable_characters
from causalab_concepts.report.figures.colours import BLUE, GREEN, GREY, ORANGE, PURPLE

TEXT_WIDTH = 6.5  # inches
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "causalab-concepts",
    "pdf.fonttype": 42,  # journals refuse Type 3
    "text.parse_math": False,  # users' names are text, dollar signs and all
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PURPLE, GREY, "black"]),
    "legend.frameon": False,
}
UNDATED_METADATA: dict[str, Any] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


@dataclass(frozen=True)
class Plot:
    """A function `draw(axes, ...)`, with the size of its figure in inches."""

    draw: Callable[..., None]
    width: float
    height: float


def define_plot(width: float, height: float) -> Callable[[Callable[..., None]], Plot]:
    """Return a decorator that turns `draw(axes, ...)` into a `Plot` of this size."""
    return partial(Plot, width=width, height=height)


def set_figure_height(axes: Axes, height: float) -> None:
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(height)


@dataclass
class Gallery:
    """The rendered figures of one report.

    Attributes:
        formats: The file formats to render, which must include "svg".
        width: The width of the page's text, in inches.
        files: The content of each figure, by its name and format.
    """

    formats: tuple[str, ...] = ("svg",)
    width: float = TEXT_WIDTH
    files: dict[str, dict[str, bytes]] = field(default_factory=dict)

    def add_figure(self, name: str, plot: Plot, *arguments: Any) -> str:
        """Draw `plot` with `arguments`, keep it under a unique `name`, and return a data URI."""
        while name in self.files:
            name += "_"
        images = self._render_plot(plot, arguments)
        # matplotlib copies a label into the SVG with any characters that XML forbids.
        images["svg"] = replace_unprintable_characters(images["svg"].decode()).encode()
        self.files[name] = images
        return "data:image/svg+xml;base64," + base64.b64encode(images["svg"]).decode()

    def _render_plot(self, plot: Plot, arguments: tuple[Any, ...]) -> dict[str, bytes]:
        images = {}
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # in an SVG, the reader supplies the fonts
            figure = Figure((plot.width * self.width / TEXT_WIDTH, plot.height))
            plot.draw(figure.add_subplot(), *arguments)
            figure.tight_layout()
            figure.set_layout_engine(None)  # or each format would be drawn twice
            for file_format in self.formats:
                buffer = io.BytesIO()
                figure.savefig(buffer, format=file_format, metadata=UNDATED_METADATA[file_format])
                images[file_format] = buffer.getvalue()
        return images
