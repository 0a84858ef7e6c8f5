"""A generated table to try the library on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["StandIn", "stand_in"]

_N_GROUPS = 7
_N_FEATURES = 29
_COUNTS = range(7, 14)
_MEASURES = range(22, 29)


@dataclass(frozen=True, eq=False)
class StandIn:
    """What `stand_in` returns.

    Attributes
    ----------
    X : ndarray of shape (n_rows, 29)
        The features, as float64.
    groups : ndarray of shape (n_rows,)
        The group, from 0 to 6, that each row was drawn from.
    """

    X: NDArray[np.float64]
    groups: NDArray[np.int64]

    @property
    def feature_names(self) -> list[str]:
        """``f_00`` to ``f_28``."""
        return [f"f_{j:02}" for j in range(_N_FEATURES)]

    @property
    def table(self) -> dict[str, NDArray[Any]]:
        """``id`` and the features by name, ready for `describe` or a data frame."""
        table: dict[str, NDArray[Any]] = {"id": np.arange(len(self.X))}
        for j, name in enumerate(self.feature_names):
            table[name] = self.X[:, j].astype(np.int64 if j in _COUNTS else np.float64)
        return table


def stand_in(n_rows: int = 98_000, *, random_state: int | None = 0) -> StandIn:
    """Generate a stand-in for Kaggle's Tabular Playground table of July 2022.

    It has that table's shape and none of its values. Seven overlapping groups differ in
    ``f_07``..``f_13`` (counts) and ``f_22``..``f_28`` (floats). The other 15 columns are
    standard normal noise.

    Parameters
    ----------
    n_rows : int, default=98_000
    random_state : int or None, default=0
        Seeds the rows. The groups are the same for every seed.

    Returns
    -------
    StandIn

    Examples
    --------
    >>> stand_in(1000).X.shape
    (1000, 29)
    """
    rng = np.random.default_rng(random_state)
    groups = rng.integers(_N_GROUPS, size=n_rows)
    X = rng.standard_normal((n_rows, _N_FEATURES))

    # Each group takes the same seven levels in another rotation, so no two groups coincide
    # and every column has about the same spread.
    rotation = (np.arange(_N_GROUPS)[:, None] + np.arange(len(_COUNTS))) % _N_GROUPS
    count_levels = np.array([2.1, 1.7, 0.45, 1.35, 0.3, 0.55, 0.55])
    count_means = count_levels[rotation] * np.linspace(5.5, 7.5, len(_COUNTS))
    measure_means = np.array([-1.5, 0.5, 1.5, -1.0, 0.0, 1.0, -0.5])[rotation]

    dispersion = 16  # a gamma mixture widens the counts beyond Poisson's spread
    X[:, _COUNTS] = rng.poisson(rng.gamma(dispersion, count_means[groups] / dispersion))
    X[:, _MEASURES] = measure_means[groups] + 1.1 * X[:, _MEASURES]
    return StandIn(X, groups)
