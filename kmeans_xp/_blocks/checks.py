"""Checks on the values of rows and weights."""

import math
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._io.inputs import as_real_array
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.assignment import UnmeasurableError
from kmeans_xp._kernels.portable.distances import two_nearest
from kmeans_xp._kernels.portable.magnitude import blank_rows, largest_magnitude, observed_extent
from kmeans_xp._runtime.arrays import Array, ArrayDevice, to_host
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import COSINE, EUCLIDEAN
from kmeans_xp._runtime.plan import Plan

# Within these, weighted sums of squares stay in range too.
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-100, 1e20


@cache
def safe_range(dtype: str, n_features: int) -> tuple[float, float]:
    """The magnitudes whose squares, and sums of squares, neither vanish nor overflow."""
    limits = np.finfo(dtype)
    return float(limits.smallest_normal) ** 0.4, float(limits.max) ** 0.45 / math.sqrt(n_features)


class Findings(NamedTuple):
    """What the checks saw in some rows."""

    largest: float = 0.0
    """The largest magnitude."""
    has_nan: bool = False
    n_blank: int = 0
    """Rows of nothing but NaN, or of nothing but zeros where directions are needed."""

    def join(self, other: "Findings") -> "Findings":
        largest, has_nan = max(self.largest, other.largest), self.has_nan or other.has_nan
        return Findings(largest, has_nan, self.n_blank + other.n_blank)


def examine(plan: Plan, values: Array, options: BlockOptions) -> Findings:
    """Raises `UnmeasurableError` for rows that the options do not allow."""
    found = Findings(largest_magnitude(plan, values))
    if found.largest == math.inf and options.allows_nan and not options.directions:
        extent = observed_extent(plan, values)
        found = Findings(extent.largest, True, extent.n_empty_rows)
    if found.largest > safe_range(options.dtype, values.shape[1])[1]:
        raise UnmeasurableError
    if options.directions and (n_short := _count(plan, _too_short(plan, values, options.dtype))):
        if not options.allows_zero_rows or n_short > _count(plan, blank_rows(plan, values, COSINE)):
            raise UnmeasurableError
        return found._replace(n_blank=n_short)
    return found


def check_block(
    plan: Plan, table: Table, values: Array, start: int, options: BlockOptions
) -> Findings:
    """`examine` the table's rows from `start`, with an error that says where the fault is."""
    try:
        return examine(plan, values, options)
    except UnmeasurableError:
        fault = _bad_cell(plan, table, values, start, options)
        raise ValueError(fault or _short_row(plan, table, values, start, options)) from None


def check_values(
    plan: Plan, table: Table, values: Array, start: int, dtype: str, directions: bool
) -> float:
    """`check_block` for centres, which can be neither incomplete nor blank."""
    options = BlockOptions(dtype, directions=directions)
    return check_block(plan, table, values, start, options).largest


def _bad_cell(plan: Plan, table: Table, values: Array, start: int, options: BlockOptions) -> str:
    xp, n_features = plan.xp, table.shape[1]
    most = safe_range(options.dtype, n_features)[1]
    if largest_magnitude(plan, values) <= most:
        return ""
    skips_nan = options.allows_nan and not options.directions

    def is_bad(rows: Array) -> Array:
        return xp.abs(rows) > most if skips_nan else ~(xp.abs(rows) <= most)

    row, column = divmod(_first(plan, values, is_bad), n_features)
    value, where = float(values[row, column]), table.locate(start + row, column)
    if math.isfinite(value):
        return (
            f"{table.name} has {value:g} at {where}, too large to square in {options.dtype}. "
            "Rescale the data."
        )
    if math.isinf(value):
        return f"{table.name} contains infinity at {where}. Fill it or drop the row."
    advice = "Fill it, drop the row, or have KMeans(missing='ignore') leave it out."
    if options.directions:
        advice = "The cosine metric cannot leave it out, so fill it or drop the row."
    return f"{table.name} contains NaN (a missing value) at {where}. {advice}"


def _short_row(plan: Plan, table: Table, values: Array, start: int, options: BlockOptions) -> str:
    is_short = to_host(_too_short(plan, values, options.dtype))
    is_zero = to_host(blank_rows(plan, values, COSINE))
    row = int(np.argmax(is_short & ~is_zero if options.allows_zero_rows else is_short))
    fault = "all zeros" if is_zero[row] else "too small: rescale it"
    return (
        f"The cosine metric needs a direction, but in {table.name}, "
        f"{table.locate(start + row)} is {fault} (after any scaling)."
    )


def _too_short(plan: Plan, values: Array, dtype: str) -> Array:
    """Marks the rows that cannot be brought to length 1."""
    origin = plan.device.full((1, values.shape[1]), 0, values.dtype)
    least = safe_range(dtype, values.shape[1])[0]
    return two_nearest(plan, values, EUCLIDEAN, origin)[1] < least**2


def _count(plan: Plan, marks: Array) -> int:
    return int(plan.xp.count_nonzero(marks))


def _first(plan: Plan, values: Array, test: Any) -> int:
    """The flat index of the first true value of `test(values)`, or -1."""

    def of_chunk(rows: slice) -> int:
        marks = test(values[rows, :])
        if not plan.xp.any(marks):
            return -1
        return int(rows.start * math.prod(marks.shape[1:]) + np.argmax(to_host(marks)))

    found = plan.chunks(of_chunk, values.shape[0], floats(values.shape[1], copies=2))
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
