"""A table as a picture needs it: a few thousand rows, on the host, on a plane."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._arguments import check_integer
from kmeans_xp._blocks.options import Scaling
from kmeans_xp._estimators.model import Model, check_model
from kmeans_xp._io.table import ArrayTable
from kmeans_xp._runtime.arrays import HOST, to_host
from kmeans_xp._runtime.metric import COSINE
from kmeans_xp.metrics._inputs import open_predicted
from kmeans_xp.metrics._model_columns import model_columns, refuse_sparse
from kmeans_xp.metrics._principal_axes import principal_axes
from kmeans_xp.metrics._sample import cover_clusters, draw_rows
from kmeans_xp.plot._style import feature_names, shorten

Floats = NDArray[np.float64]

_MAX_PCA_CELLS = 1_000_000
_PCA_WIDTH = 24
# Rows this many times as far out as nine tenths of them would turn the plane towards themselves.
_OUTLYING = 3
# An axis is named for up to this many columns, each with this share of the largest loading.
_NAMED, _LEAST_LOADING = 2, 0.5


@dataclass(frozen=True)
class Plane:
    """The points ``origin + (x, y) @ directions``, among rows as a model sees them."""

    origin: Floats
    directions: Floats
    axis_names: Sequence[str] = ()
    scaling: Scaling | None = None
    on_sphere: bool = False

    @classmethod
    def through(cls, model: Model, rows: Floats) -> "Plane":
        """The columns themselves, or above two, the principal plane."""
        n_features, names = rows.shape[1], feature_names(model)
        plane = cls(np.zeros(n_features), np.eye(2, n_features), [*names, ""])
        if n_features <= 2:
            return plane
        plane = replace(plane, scaling=model._space().scaling, on_sphere=model.metric_ == "cosine")
        seen = plane._embed(rows[:: 1 + rows.size // _MAX_PCA_CELLS])
        reaches = np.linalg.norm(seen - np.median(seen[:: 1 + len(seen) // 99], axis=0), axis=1)
        seen = seen[reaches <= (_OUTLYING * np.quantile(reaches, 0.9) or np.inf)]
        origin = seen.mean(axis=0)
        axes, _, shares = principal_axes(seen - origin, _PCA_WIDTH)
        axes, shares = np.vstack([axes, np.zeros((2, n_features))])[:2], np.append(shares, [0, 0])
        axes *= np.sign(axes[[0, 1], np.abs(axes).argmax(axis=1)])[:, None]
        titles = [_axis_name(axes[i], shares[i], i + 1, names) for i in (0, 1)]
        return replace(plane, origin=origin, directions=axes, axis_names=titles)

    def project(self, rows: Any) -> Floats:
        seen = self._embed(np.asarray(to_host(rows), np.float64))
        return (seen - self.origin) @ self.directions.T

    def lift(self, points: Floats) -> Floats:
        seen = points @ self.directions
        seen += self.origin
        return seen if self.scaling is None else np.asarray(self.scaling.undo(HOST, seen))

    def _embed(self, rows: Floats) -> Floats:
        if self.scaling is not None:
            rows = self.scaling.apply(HOST, rows)
        return np.asarray(COSINE.embed(np, rows)) if self.on_sphere else rows


def _axis_name(direction: Floats, share: float, number: int, names: Sequence[str]) -> str:
    """What grows along the axis, and how much of the variance it shows."""
    if not share:
        return "(the rows vary in no further direction)"
    loadings = np.abs(direction)
    leaders = np.argsort(-loadings, stable=True)[:_NAMED]
    words = [
        f"{'more' if direction[j] > 0 else 'less'} {shorten(names[j], 22)}"
        for j in leaders
        if loadings[j] >= _LEAST_LOADING * loadings.max()
    ]
    arrow = "\N{RIGHTWARDS ARROW}"
    return f"{', '.join(words)} {arrow}\n(principal component {number}, {share:.0%} of variance)"


@dataclass(frozen=True)
class Scene:
    rows: Floats
    """A missing cell holds the value of the row's centre. Blank rows are left out."""
    labels: NDArray[Any]
    n_rows: int
    names: tuple[Hashable, ...] | None
    plane: Plane
    points: Floats
    log_units: Floats | None
    """For each axis that is a column, the size above which the model takes its logarithm, or 0."""

    @classmethod
    def of(cls, model: Any, X: Any, max_points: int, labels: Any = None) -> "Scene":
        """About `max_points` random rows, with no small cluster lost."""
        model, size = check_model(model), check_integer("max_points", max_points)
        table = model_columns(model, X)
        refuse_sparse(table, "Pictures of rows do")
        with open_predicted(model, table, labels=labels) as (seen, _, labelling):
            random, n_rows = np.random.default_rng(0), int(labelling.sizes.sum())
            drawn = draw_rows(seen, size, random, whole_if_few=True)
            sample = cover_clusters(seen, labelling, np.unique(drawn), seed=0)
        order = np.argsort(sample.numbers)
        labels, rows = sample.labels[order], to_host(table.take(sample.numbers[order]))
        rows = np.asarray(rows, np.float64)
        if (gaps := np.isnan(rows)).any():
            rows = np.where(gaps, to_host(model.cluster_centers_)[labels], rows)
        plane = Plane.through(model, rows)
        points = plane.project(rows)
        if rows.shape[1] == 1:  # spread a single column's rows out, so that density shows
            points[:, 1] = random.uniform(-1, 1, len(rows))
        log_units = model.feature_log_units_ if rows.shape[1] <= 2 else None
        return cls(rows, labels, n_rows, model.column_names_, plane, points, log_units)

    def ask(self, method: Callable[[Any], Any], rows: Floats) -> NDArray[Any]:
        """Call a `predict` or `transform` on rows that have the model's columns."""
        table = ArrayTable(rows)
        table.names = self.names
        return to_host(method(table))
