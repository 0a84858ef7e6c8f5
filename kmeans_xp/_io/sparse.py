"""SciPy's sparse matrices and arrays."""

import sys
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HOST, HostArray


def is_scipy_sparse(data: Any) -> bool:
    """SciPy is optional, and whoever holds one of its matrices has imported it."""
    scipy = sys.modules.get("scipy.sparse")
    return bool(scipy and scipy.issparse(data))


class SparseTable(Table):
    """`read` and `take` give dense rows, for code that needs a few. Blocks come from `matrix`."""

    def __init__(self, given: Any, name: str = "X") -> None:
        if given.dtype.kind == "c":
            raise ValueError(f"Complex data not supported in {name}.")
        if given.shape[1] >= 2**31:
            raise ValueError(f"{name} has {given.shape[1]:,} columns; the limit is 2**31 - 1.")
        self._given, self.name, self.shape = given, name, (int(given.shape[0]), int(given.shape[1]))
        self.dtype = HOST.float_name(np.empty(0, given.dtype))

    @cached_property
    def values_per_row(self) -> int:
        """Stored values, on average and rounded up."""
        return int(self._given.nnz) // self.shape[0] + 1

    @cached_property
    def matrix(self) -> Any:
        """Compressed rows, which may share the user's memory and may store a cell twice."""
        given, sparse = self._given, import_module("scipy.sparse")
        # SciPy's own conversions trust the indices, as our kernels do.
        if given.format in ("csr", "csc"):
            self._check_indices(given, given.shape[given.format == "csr"])
        return sparse.csr_array(given)

    def _check_indices(self, given: Any, length: int) -> None:
        starts, indices = given.indptr, given.indices
        is_sound = starts[0] == 0 and starts[-1] <= min(len(indices), len(given.data))
        is_sound = is_sound and bool((starts[1:] >= starts[:-1]).all())
        # As unsigned numbers, negative ones are too large too.
        unsigned = indices[: starts[-1]].view(f"u{indices.itemsize}")
        if not is_sound or unsigned.max(initial=0) >= length:
            raise ValueError(f"{self.name} is a damaged sparse matrix: an index is out of range.")

    def read(self, start: int, stop: int) -> HostArray:
        whole = stop - start == self.shape[0]
        return self._dense(self.matrix if whole else self.matrix[start:stop])

    def take(self, indices: HostArray) -> HostArray:
        return self._dense(self.matrix[indices])

    def _dense(self, rows: Any) -> HostArray:
        dense: HostArray = HOST.put(rows.toarray(), getattr(np, self.dtype))
        return dense

    def as_given(self) -> object:
        return self._given
