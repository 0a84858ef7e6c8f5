"""Checks on the values of rows and weights."""

import math
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from kmeans_xp._io.inputs import as_real_array
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.distances import two_nearest
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._runtime.arrays import Array, ArrayDevice, to_host
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan

# Within these, weighted sums of squares stay in range too.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-100, 1e20


@cache
def safe_range(dtype: str, n_features: int) -> tuple[float, float]:
    """The magnitudes whose squares, and sums of squares, neither vanish nor overflow."""
    limits = np.finfo(dtype)
    return float(limits.smallest_normal) ** 0.4, float(limits.max) ** 0.45 / math.sqrt(n_features)


def check_values(
    plan: Plan, table: Table, values: Array, start: int, dtype: str, directions: bool
) -> float:
    """Refuse rows that cannot be measured, and return the largest magnitude.

    `values` are the table's rows from `start`. With `directions`, each must have one.
    """
    xp, n_features = plan.xp, table.shape[1]
    least, most = safe_range(dtype, n_features)
    largest = largest_magnitude(plan, values)
    if largest > most:
        index = _first(plan, values, lambda rows: ~(xp.abs(rows) <= most))
        row, column = divmod(index, n_features)
        value, where = float(values[row, column]), table.locate(start + row, column)
        if math.isfinite(value):
            raise ValueError(
                f"{table.name} has {value:g} at {where}, too large to square in {dtype}. "
                "Rescale the data."
            )
        kind = "NaN (a missing value)" if math.isnan(value) else "infinity"
        raise ValueError(f"{table.name} contains {kind} at {where}. Fill it or drop the row.")
    if directions and (row := _shortest_row(plan, values, least**2)) >= 0:
        fault = "too small: rescale it" if xp.any(values[row, :] != 0) else "all zeros"
        raise ValueError(
            f"The cosine metric needs a direction, but in {table.name}, "
            f"{table.locate(start + row)} is {fault} (after any scaling)."
        )
    return largest


def _shortest_row(plan: Plan, values: Array, least_square: float) -> int:
    """The number of the shortest row if it is too short, or else -1."""
    origin = plan.device.full((1, values.shape[1]), 0, values.dtype)
    squares = two_nearest(plan, values, EUCLIDEAN, origin)[1]
    return int(plan.xp.argmin(squares)) if plan.xp.min(squares) < least_square else -1


def _first(plan: Plan, values: Array, test: Any) -> int:
    """The flat index of the first true value of `test(values)`, or -1."""

    def of_chunk(rows: slice) -> int:
        marks = test(values[rows, :])
        if not plan.xp.any(marks):
            return -1
        return int(rows.start * math.prod(marks.shape[1:]) + np.argmax(to_host(marks)))

    found = plan.chunks(of_chunk, values.shape[0], 16 * values.shape[1])
    return next((index for index in found if index >= 0), -1)


def check_underflow(table: Table, largest: float, dtype: str) -> None:
    if 0 < largest < safe_range(dtype, table.shape[1])[0]:
        raise ValueError(
            f"The largest value in {table.name} is {largest:g}, too small to square in {dtype}. "
            "Rescale the data."
        )


def check_weights(weights: Any, n_rows: int) -> Array | None:
    """Return `sample_weight` as wide floats, in its own library."""
    if weights is None:
        return None
    if isinstance(weights, Real):
        weights = np.full(n_rows, float(weights))
    weights = as_real_array(weights, "sample_weight")
    if tuple(weights.shape) != (n_rows,):
        raise ValueError(
            f"sample_weight.shape == {tuple(weights.shape)}, expected {(n_rows,)}: one per row."
        )
    device = ArrayDevice.of(weights)
    xp, weights = device.xp, device.put(weights, device.wide)
    with device.active():
        least, most = float(xp.min(weights)), float(xp.max(weights))
    if not (least >= 0 and most < math.inf):
        row = int(np.argmin(np.isfinite(to_host(weights)) & (to_host(weights) >= 0)))
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {float(weights[row])} "
            f"at row {row}."
        )
    if most == 0:
        raise ValueError("Every sample_weight is zero; at least one must be positive.")
    if not _LEAST_WEIGHT <= most <= _MOST_WEIGHT:
        raise ValueError(f"The largest sample_weight is {most:g}, too far from 1. Rescale them.")
    return weights
