"""Sets the axes so that neither outliers nor a long tail squeeze the other rows into a corner."""

from typing import TYPE_CHECKING

import numpy as np

from kmeans_xp.plot._scene import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BULK = 0.05, 0.95
# An axis is cut once it is this many times as long as the bulk of the rows. It then reaches this
# share of the bulk's length beyond it, which is four standard deviations from a Gaussian's mean.
_SQUEEZE, _REACH = 4, 0.75


def focus(
    ax: "Axes", points: Floats, n_centers: int, log_units: Floats | None
) -> tuple[Floats, Floats]:
    """Returns the corners of the box to draw in. The last of the `points` are the centres."""
    corners = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])
    units = np.append([] if log_units is None else log_units, [0, 0])
    for i, name in enumerate("xy"):
        if units[i]:
            ax.set(**{f"{name}lim": (points[:, i].min(), points[:, i].max())})
            getattr(ax, f"set_{name}scale")("symlog", linthresh=10 ** np.ceil(np.log10(units[i])))
        transform = getattr(ax, f"{name}axis").get_transform()
        places = transform.transform(points[:, i])
        low, high = np.quantile(places[:-n_centers], _BULK)
        ends, reach = np.array([places.min(), places.max()]), _REACH * (high - low)
        # A bulk with no length, to rounding, is no guide.
        is_squeezed = 1e-9 * abs(high) < high - low < np.ptp(ends) / _SQUEEZE
        if is_squeezed:
            cut = np.clip(ends, low - reach, high + reach)
            corners[:, i] = np.where(
                cut == ends, corners[:, i], transform.inverted().transform(cut)
            )
            ends = cut
        if is_squeezed or units[i]:
            limits = transform.inverted().transform(ends + np.ptp(ends) * np.array([-0.05, 0.05]))
            ax.set(**{f"{name}lim": limits})
    return corners[0], corners[1]
