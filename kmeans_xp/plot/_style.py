"""The figures, colours and text that all plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK = "#222222"
MUTED = "#888888"
ACCENT = "#d62728"
# Users' names are shown as typed: dollar signs start no formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def new_axes(width: float = 6.4, height: float = 4.8, **grid: Any) -> Any:
    pyplot = require("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained", **grid)[1]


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
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 1] + "\N{HORIZONTAL ELLIPSIS}"


def open_frame(ax: "Axes") -> None:
    ax.spines[["top", "right"]].set_visible(False)
