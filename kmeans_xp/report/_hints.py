"""Signs in a table's values that it is not what its user takes it for."""

from collections import defaultdict

import numpy as np

from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HostArray

_SAMPLE_ROWS, _SAMPLE_CELLS = 10_000, 2**20


def sample_rows(table: Table) -> HostArray:
    """Evenly spaced rows, as float64."""
    n_rows, n_columns = table.shape
    most = max(100, min(_SAMPLE_ROWS, _SAMPLE_CELLS // n_columns))
    return np.asarray(table.take(np.arange(0, n_rows, 1 + n_rows // most)), float)


def missing_codes(sample: HostArray) -> dict[float, list[int]]:
    """Far, often repeated extremes such as -200, each with the columns in which it is repeated."""
    repeated, far = defaultdict(list), set()
    for extremes in np.fmin.reduce(sample), np.fmax.reduce(sample):
        counts = np.count_nonzero(sample == extremes, axis=0)
        for j in np.flatnonzero(counts >= max(3, len(sample) / 500)).tolist():
            value, column = float(extremes[j]), sample[:, j]
            repeated[value].append(j)
            if value not in far and _is_far(value, column[(column != value) & ~np.isnan(column)]):
                far.add(value)
    return {value: sorted(set(repeated[value])) for value in sorted(far)}


def _is_far(extreme: float, rest: HostArray) -> bool:
    distinct = np.unique(rest)
    if len(rest) < 10 or len(distinct) < 2:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.abs(distinct - extreme).min()
        # Beside the smallest step, too: in a rare count, 0 is far from 1 by deviation alone.
        return bool(gap > max(3 * rest.std(), np.ptp(distinct) / 2, 3 * np.diff(distinct).min()))
