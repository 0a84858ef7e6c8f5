"""The figures, colours and text that all plots share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._extras import require
from kmeans_xp._text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK = "#222222"
MUTED = "#888888"
ACCENT = "#d62728"
# Users' names are shown as typed: dollar signs start no formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(
    inches: tuple[float, float] = (6.4, 4.8),
    grid: tuple[int, int] = (1, 1),
    y_labels: Sequence[str] = (),
    right: float = 2,
    two_lines: bool = False,
) -> Any:
    """Axes on a new figure, which grows to hold `y_labels`. `right` is a margin, in font sizes.

    `two_lines` leaves room for a second line in the axes' names. The margins are fixed, since
    a layout engine would add half to the time of every drawing.
    """
    pyplot = require("matplotlib.pyplot", "plot")
    font = require("matplotlib.font_manager", "plot").FontProperties()
    measure = require("matplotlib.textpath", "plot").text_to_path.get_text_width_height_descent
    size = font.get_size_in_points()
    longest = max((measure(label, font, False)[0] / size for label in y_labels), default=0)
    # All in font sizes. There is room for a number such as -0.00025, and two lines of title.
    growth = max(longest - 5, 0)
    left, bottom, top = 7.8 + growth + 1.2 * two_lines, 4.5 + 1.2 * two_lines, 4.2
    panel_width = max(72 * inches[0] / size / grid[1] + growth - left - right, 10)
    panel_height = max(72 * inches[1] / size / grid[0] - bottom - top, 10)
    width, height = grid[1] * (left + panel_width + right), grid[0] * (bottom + panel_height + top)
    margins = {
        "left": left / width,
        "right": 1 - right / width,
        "bottom": bottom / height,
        "top": 1 - top / height,
        "wspace": (left + right) / panel_width,
        "hspace": (bottom + top) / panel_height,
    }
    figsize = np.round([width * size / 72, height * size / 72], 2)
    figure, axes = pyplot.subplots(*grid, figsize=figsize, gridspec_kw=margins)
    for ax in figure.axes:  # ticks take most of the time of a small plot
        ax.locator_params(nbins=5, min_n_ticks=3)
    return axes


def palette(n_clusters: int) -> NDArray[np.float64]:
    """One RGBA colour per cluster. A cluster's colour is the same in every plot."""
    colormaps = require("matplotlib", "plot").colormaps
    paired = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    # Steps of the golden ratio keep any number of further hues apart.
    further = colormaps["turbo"](np.arange(1, max(n_clusters - 19, 1)) * 0.618034 % 1)
    return np.vstack([paired, further])[:n_clusters]


def feature_names(model: Any) -> list[str]:
    names = model.column_names_
    if names is None:
        return [f"column {j}" for j in range(model.n_features_in_)]
    return [shorten(str(name)) for name in names]


def shorten(text: str, width: int = 36) -> str:
    text = printable(" ".join(text.split()))
    return text if len(text) <= width else text[: width - 1] + "\N{HORIZONTAL ELLIPSIS}"


def open_frame(ax: "Axes") -> None:
    ax.spines[["top", "right"]].set_visible(False)


def set_title(ax: "Axes", title: str) -> None:
    """At a fixed height, clear of a multiplier such as 1e6, which spares measuring the axes."""
    ax.set_title(title, fontsize="medium", y=1, pad=14)
