"""The steps that `history=True` records."""

import sys
from dataclasses import dataclass, field
from typing import Any

from kmeans_xp._blocks import options
from kmeans_xp._estimators.space import Space
from kmeans_xp._runtime import metric
from kmeans_xp._runtime.arrays import Array, to_host

# Release 0.2.0 pickled a step with its `Metric` and `Scaling`, under these modules' names of then.
# A pickle names this module first. It also names `.kmeans`, `.minibatch` and `.space`.
sys.modules["kmeans_xp._backend.metric"] = metric
sys.modules["kmeans_xp._data.reading"] = options


@dataclass(frozen=True, eq=False)
class HistoryStep:
    """The start of a Lloyd run, or the state after one of its updates.

    Attributes
    ----------
    centers : array of shape (n_clusters, n_features)
    inertia : float
        The objective with every row at its nearest one of `centers`, or with size limits, for the
        cheapest assignment within them.
    n_changed : int
        The rows that changed cluster at this step; at the start, all of them.
    """

    __module__ = "kmeans_xp"  # Pickles then name the public class.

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

    def __getstate__(self) -> dict[str, Any]:
        space, missing = self._space, "ignore" if self._space.missing else "raise"
        settings = space.attributes() | {"device": space.device, "missing": missing}
        return vars(self) | {"centers": to_host(self.centers), "_space": (settings, space.owner)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _space=Space.of(*state["_space"]))
