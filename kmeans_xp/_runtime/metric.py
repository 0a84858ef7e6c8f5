"""The metrics. Each is one small definition that every loop and kernel takes."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray
from kmeans_xp._runtime.sparse import SparseValues


@dataclass(frozen=True)
class Metric:
    """A row's *cost* is the sum of its squared or absolute differences from a point.

    Cosine is Euclidean on the unit sphere, where 1 - cos is half the cost.
    """

    name: str
    squared: bool
    unit: bool
    center: Literal["mean", "median"]
    """What minimises the cost of a cluster."""
    missing: bool = False
    """Whether rows hold NaN cells, which add nothing to a cost. Centres never hold any.

    Each row then has a seminorm of its own, so bounds by the centres' movement still hold.
    """
    column_means: HostArray | None = field(default=None, compare=False, repr=False)
    """Under `missing`, what stands in for the NaN cells of a row that becomes a centre."""

    def skipping_nan(self, column_means: HostArray | None = None) -> "Metric":
        return replace(self, missing=True, column_means=column_means)

    def embed(self, xp: Any, points: Array) -> Array:
        """Move points to where differences are taken. A row of zeros stays where it is."""
        if not self.unit:
            return points
        lengths = xp.sqrt(xp.vecdot(points, points))[..., None]
        return points / xp.where(lengths == 0, 1.0, lengths)

    def as_centers(self, device: ArrayDevice, rows: Array) -> Array:
        """Rows as centres: dense, embedded, and with no missing cell."""
        xp, rows = device.xp, rows.dense() if isinstance(rows, SparseValues) else rows
        if self.missing:
            return xp.where(xp.isnan(rows), device.put(self.column_means, rows.dtype), rows)
        return self.embed(xp, rows)

    def cost(self, xp: Any, differences: Array, axis: int = -1) -> Array:
        if self.missing:
            differences = xp.where(xp.isnan(differences), 0.0, differences)
        return xp.sum(differences * differences if self.squared else xp.abs(differences), axis=axis)

    def length(self, xp: Any, cost: Array) -> Array:
        """The length that a cost stands for. Lengths obey the triangle inequality."""
        return xp.sqrt(cost) if self.squared else cost

    def distance(self, xp: Any, cost: Array) -> Array:
        """The distance that users see."""
        return self.objective(cost) if self.unit else self.length(xp, cost)

    def objective(self, cost: Array) -> Array:
        """What a cost adds to the inertia."""
        return cost / 2 if self.unit else cost


EUCLIDEAN = Metric("euclidean", squared=True, unit=False, center="mean")
MANHATTAN = Metric("manhattan", squared=False, unit=False, center="median")
COSINE = Metric("cosine", squared=True, unit=True, center="mean")

_BY_NAME = {m.name: m for m in (EUCLIDEAN, MANHATTAN, COSINE)} | {"l2": EUCLIDEAN, "l1": MANHATTAN}


def find_metric(name: object) -> Metric:
    if not isinstance(name, str) or name not in _BY_NAME:
        raise ValueError(f"metric must be one of {', '.join(map(repr, _BY_NAME))}; got {name!r}.")
    return _BY_NAME[name]
