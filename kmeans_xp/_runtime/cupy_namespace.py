"""CuPy's Array API namespace, with two functions reshaped for tables of many short rows.

CuPy gives every row of a sum over the last axis a whole block of threads, and array-api-compat
makes `vecdot` a batch of tiny matrix products.
"""

from typing import Any

import array_api_compat.cupy as xp
from array_api_compat.cupy import *  # noqa: F403

_SHORT_ROW = 256


def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    if x.ndim < 2 or axis not in (-1, x.ndim - 1) or x.shape[-1] > _SHORT_ROW:
        return xp.sum(x, axis=axis, dtype=dtype, keepdims=keepdims)
    total = xp.sum(xp.ascontiguousarray(xp.moveaxis(x, -1, 0)), axis=0, dtype=dtype)
    return total[..., None] if keepdims else total


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    return sum(x1 * x2, axis=axis)
