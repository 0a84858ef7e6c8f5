"""A table as a picture needs it: a few thousand rows, on the host, on a plane."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.table import ArrayTable
from kmeans_xp._runtime.arrays import to_host
from kmeans_xp.metrics._principal_axes import principal_axes
from kmeans_xp.plot._style import feature_names

Floats = NDArray[np.float64]

_MIN_PER_CLUSTER = 20
_MAX_PCA_CELLS = 1_000_000
_PCA_WIDTH = 24


def thin(labels: NDArray[Any], max_points: int) -> NDArray[np.intp]:
    """Sorted numbers of about `max_points` random rows, with no small cluster lost."""
    if max_points < 1:
        raise ValueError(f"max_points must be at least 1, got {max_points}.")
    if len(labels) <= max_points:
        return np.arange(len(labels))
    rng = np.random.default_rng(0)
    picks = rng.choice(len(labels), max_points, replace=False)
    sizes = np.bincount(labels)
    floor = max(1, min(_MIN_PER_CLUSTER, max_points // len(sizes)))
    is_scarce = np.bincount(labels[picks], minlength=len(sizes)) < np.minimum(floor, sizes)
    if is_scarce.any():  # draw these clusters again, up to the floor
        members = rng.permutation(np.flatnonzero(is_scarce[labels]))
        members = members[np.argsort(labels[members], kind="stable")]
        ranks = np.arange(len(members)) - np.searchsorted(labels[members], labels[members])
        picks = np.concatenate([picks[~is_scarce[labels[picks]]], members[ranks < floor]])
    return np.sort(picks)


@dataclass(frozen=True)
class Plane:
    """The points ``origin + (x, y) @ directions``, among rows that are shifted and scaled."""

    origin: Floats
    directions: Floats
    axis_names: Sequence[str] = ()
    shift: Floats | float = 0.0
    scales: Floats | None = None
    on_sphere: bool = False

    @classmethod
    def through(cls, model: Any, rows: Floats) -> "Plane":
        """The columns themselves, or above two, the principal plane as the model sees the rows."""
        n_features = rows.shape[1]
        plane = cls(np.zeros(n_features), np.eye(2, n_features), [*feature_names(model), ""])
        if n_features <= 2:
            return plane
        plane = replace(plane, on_sphere=model.metric_ == "cosine")
        if model.feature_scales_ is not None:
            plane = replace(plane, shift=model.feature_means_, scales=model.feature_scales_)
        seen = plane._embed(rows[:: 1 + rows.size // _MAX_PCA_CELLS])
        origin = seen.mean(axis=0)
        axes, _, shares = principal_axes(seen - origin, _PCA_WIDTH)
        axes, shares = np.vstack([axes, np.zeros((2, n_features))])[:2], [*shares, 0, 0]
        axes *= np.sign(axes[[0, 1], np.abs(axes).argmax(axis=1)])[:, None]
        names = [f"principal component {i + 1} ({shares[i]:.0%} of variance)" for i in (0, 1)]
        return replace(plane, origin=origin, directions=axes, axis_names=names)

    def project(self, rows: Any) -> Floats:
        seen = self._embed(np.asarray(to_host(rows), np.float64))
        return (seen - self.origin) @ self.directions.T

    def lift(self, points: Floats) -> Floats:
        scales = 1 if self.scales is None else self.scales
        rows = points @ (self.directions * scales)
        rows += self.origin * scales + self.shift
        return rows

    def _embed(self, rows: Floats) -> Floats:
        if self.scales is not None:
            rows = (rows - self.shift) / self.scales
        return rows / np.linalg.norm(rows, axis=1, keepdims=True) if self.on_sphere else rows


@dataclass(frozen=True)
class Scene:
    rows: Floats
    labels: NDArray[Any]
    n_rows: int
    names: tuple[Hashable, ...] | None
    plane: Plane
    points: Floats

    @classmethod
    def of(cls, model: Any, X: Any, max_points: int) -> "Scene":
        table = as_table(X)
        labels = to_host(model.predict(table))
        chosen = thin(labels, max_points)
        rows = np.asarray(to_host(table.take(chosen)), np.float64)
        plane = Plane.through(model, rows)
        points = plane.project(rows)
        if rows.shape[1] == 1:  # spread a single column's rows out, so that density shows
            points[:, 1] = np.random.default_rng(0).uniform(-1, 1, len(rows))
        return cls(rows, labels[chosen], len(labels), model.column_names_, plane, points)

    def ask(self, method: Callable[[Any], Any], rows: Floats) -> NDArray[Any]:
        """Call a `predict` or `transform` on rows that have the model's columns."""
        table = ArrayTable(rows)
        table.names = self.names
        return to_host(method(table))
