"""The metrics. Each is one small definition that every loop and kernel takes."""

from dataclasses import dataclass
from typing import Any, Literal

from kmeans_xp._runtime.arrays import Array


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

    def embed(self, xp: Any, points: Array) -> Array:
        """Move points to where differences are taken."""
        return points / xp.sqrt(xp.vecdot(points, points))[..., None] if self.unit else points

    def cost(self, xp: Any, differences: Array, axis: int = -1) -> Array:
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
