"""The part of a picture that each centre wins, traced on a grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._extras import require
from kmeans_xp.plot._scene import Floats, Scene
from kmeans_xp.plot._style import palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 200
_BLOCK_CELLS = 500_000


@dataclass(frozen=True)
class Regions:
    xs: Floats
    ys: Floats
    labels: NDArray[Any]
    leads: Floats
    """How much farther the next centre is. Unlike the labels, this can be interpolated."""
    n_clusters: int

    @classmethod
    def of(cls, ax: "Axes", scene: Scene, state: Any, n_clusters: int) -> "Regions":
        """The regions of `state`, a model or a step, within the limits of `ax`."""
        xs, ys = np.linspace(*ax.get_xlim(), _GRID), np.linspace(*ax.get_ylim(), _GRID)
        grid = np.stack(np.meshgrid(xs, ys), axis=-1)

        def ask(method: Any, points: Floats, width: int) -> Iterator[NDArray[Any]]:
            for block in np.array_split(points, 1 + len(points) * width // _BLOCK_CELLS):
                yield scene.ask(method, scene.plane.lift(block))

        n_features = scene.rows.shape[1]
        labels = np.concatenate([*ask(state.predict, grid.reshape(-1, 2), n_features)])
        labels = labels.reshape(_GRID, _GRID)
        across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
        on_border = np.zeros_like(labels, dtype=bool)
        on_border[:, 1:] |= across
        on_border[:, :-1] |= across
        on_border[1:] |= down
        on_border[:-1] |= down
        leads = np.ones(labels.shape)
        if on_border.any():
            blocks = ask(state.transform, grid[on_border], max(n_features, n_clusters))
            gaps = [np.diff(np.partition(distances, 1)[:, :2])[:, 0] for distances in blocks]
            leads[on_border] = np.concatenate(gaps) + np.finfo(np.float64).tiny  # for ties
        return cls(xs, ys, labels, leads, n_clusters)

    def fill(self, ax: "Axes") -> None:
        matplotlib = require("matplotlib", "plot")
        paths, winners = [], []
        for j, tracer in self._tracers(whole=True):
            for vertices, codes in zip(*tracer.filled(0, np.inf), strict=True):
                paths.append(matplotlib.path.Path(vertices, codes))
                winners.append(j)
        colors = palette(self.n_clusters)[winners]
        style = {"facecolors": colors, "alpha": 0.15, "linewidths": 0, "zorder": 0}
        ax.add_collection(matplotlib.collections.PathCollection(paths, **style), autolim=False)

    def outline(self, ax: "Axes", **style: Any) -> None:
        lines = [line for _, tracer in self._tracers(whole=False) for line in tracer.lines(0)]
        collection = require("matplotlib.collections", "plot").LineCollection
        ax.add_collection(collection(lines, zorder=1, **style), autolim=False)

    def _tracers(self, *, whole: bool) -> Iterator[tuple[int, Any]]:
        """For each region, a tracer of contours that is positive inside it."""
        contourpy = require("contourpy", "plot")  # matplotlib's own
        for j in np.flatnonzero(np.bincount(self.labels.ravel())).tolist():
            inside = self.labels == j
            rows, columns = _span(inside.any(axis=1)), _span(inside.any(axis=0))
            labels, leads = self.labels[rows, columns], self.leads[rows, columns]
            heights = np.where(labels == j, leads, -leads)
            if not whole:  # from the lower-numbered side only, or two sets of dashes would merge
                heights[labels < j] = np.nan
            yield (
                j,
                contourpy.contour_generator(
                    self.xs[columns],
                    self.ys[rows],
                    heights,
                    line_type="Separate",
                    fill_type="OuterCode",
                ),
            )


def _span(flags: NDArray[np.bool_]) -> slice:
    """From the first to the last that is set, and one more on each side."""
    where = np.flatnonzero(flags)
    return slice(max(where[0] - 1, 0), where[-1] + 2)
