"""The steps that `history=True` records."""

from dataclasses import dataclass, field
from typing import Any

from kmeans_xp._estimators.space import Space
from kmeans_xp._runtime.arrays import Array, to_host


@dataclass(frozen=True, eq=False)
class HistoryStep:
    """The start of a Lloyd run, or the state after one of its updates.

    Attributes
    ----------
    centers : array of shape (n_clusters, n_features)
    inertia : float
        The objective with every row at its nearest one of `centers`.
    n_changed : int
        The rows that changed cluster at this step; at the start, all of them.
    """

    centers: Array = field(repr=False)
    inertia: float
    n_changed: int
    _space: Space = field(repr=False)

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, at this step."""
        return self._space.predict(X, self.centers)

    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, at this step."""
        return self._space.transform(X, self.centers)

    def __reduce__(self) -> tuple[Any, ...]:
        return HistoryStep, (to_host(self.centers), self.inertia, self.n_changed, self._space)
