"""Works out the scaling that `scale` asks for."""

from functools import partial
from typing import Any

import numpy as np

from kmeans_xp._blocks.columns import Moments, column_moments
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions, Logarithms, Scaling, signed_log
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray
from kmeans_xp._runtime.plan import Plan

# A column with this many times less deviation than another has under 1% of its say.
_MIXED_UNITS = 10
# Past this share of the variance, one column of three or more decides the clusters alone.
_DOMINANT_SHARE = 0.9
# From this many columns, a table may be pixels or an embedding: one unit, with some quiet columns.
_MANY_COLUMNS = 32
# The usual mark of a strong skew. A log-normal column reaches it when its logarithm spreads by 0.3.
_STRONG_SKEW = 1.0


def choose_scaling(
    plan: Plan, table: Table, weights: Array | None, scale: str, log_units: HostArray | None = None
) -> Scaling | None:
    """`scale` is "standard", "auto" or "log". The last takes the `log_units`, if any are given."""
    rows = _open_unscaled(plan, table, weights)
    plain = column_moments(rows)
    varies = _varies(plan, plain)
    if scale == "auto" and not _has_mixed_units(plain.means[varies], plain.deviations[varies]):
        return None
    moments, logs = plain, None
    if scale == "log":
        units = _log_units(rows, plain) if log_units is None else log_units
        if units.any():
            moments = column_moments(rows, partial(signed_log, units=units))
            logs = Logarithms(units, moments.means)
    # A constant column keeps its units, rather than have its rounding error blown up.
    return Scaling(plain.means, np.where(_varies(plan, moments), moments.deviations, 1.0), logs)


def skewed_columns(X: Any) -> list[int]:
    """The positions of the columns whose logarithm `scale="log"` would take."""
    table = as_table(X)
    with plan_for(table, 1) as plan:
        rows = _open_unscaled(plan, table, None)
        return [int(column) for column in np.flatnonzero(_log_units(rows, column_moments(rows)))]


def _open_unscaled(plan: Plan, table: Table, weights: Array | None) -> Rows:
    # Whether NaN is allowed is left to the scaled rows' check.
    return open_rows(plan, table, BlockOptions(plan.device.wide_name, allows_nan=True), weights)


def _varies(plan: Plan, moments: Moments) -> HostArray:
    rounding = 4 * np.finfo(plan.device.wide_name).eps * np.abs(moments.means)
    return np.asarray(moments.deviations > rounding)


def _has_mixed_units(means: HostArray, deviations: HostArray) -> bool:
    """Whether some of these columns, none of them constant, drown out the others."""
    n_columns = len(deviations)
    if n_columns < 2:
        return False
    widest = deviations.max()
    shares, levels = deviations / widest, np.abs(means) / widest
    if n_columns < _MANY_COLUMNS:
        dominates = n_columns > 2 and _DOMINANT_SHARE * np.sum(shares**2) < 1
        return bool(dominates or shares.min() < 1 / _MIXED_UNITS)
    # A border pixel is quiet because it is nearly always background, which is either 0 or as large
    # as the other pixels. A column in a small unit is small throughout, without being mostly 0.
    is_small = (shares < _MIXED_UNITS**-2) & (shares / 2 < levels) & (levels < 1 / _MIXED_UNITS)
    return bool(is_small.any() or np.sort(shares)[(n_columns - 1) // 2] < 1 / _MIXED_UNITS)


def _log_units(rows: Rows, plain: Moments) -> HostArray:
    """For each strongly skewed column, the size above which it is made logarithmic; else 0.

    That size follows the column's own, so that dollars and cents give the same clusters.
    """
    divisors = np.where(_varies(rows.plan, plain), plain.deviations, np.inf)
    found = column_moments(rows, partial(_shape_terms, Scaling(plain.means, divisors)))
    skews, signs, log_means = np.split(found.means, 3)
    _, sign_spreads, log_spreads = np.split(found.deviations, 3)
    has_both_signs = sign_spreads > 0
    # A logarithm draws in only a tail that points away from 0, and does nothing for a yes/no flag.
    is_skewed = np.where(has_both_signs, np.abs(skews), skews * signs) > _STRONG_SKEW
    is_skewed &= log_spreads > 1e-3
    # With one sign, the unit lies below nearly all values, and zeros fall just short of those.
    # With two, so small a unit would tear the bulk of the column apart at 0.
    log_units = log_means - np.where(has_both_signs, 0, 2 * log_spreads)
    least = np.log(np.finfo(rows.plan.device.wide_name).eps) + np.log(divisors)
    return np.where(is_skewed, np.exp(np.where(is_skewed, np.maximum(log_units, least), 0)), 0.0)


def _shape_terms(standard: Scaling, device: ArrayDevice, values: Array) -> Array:
    """The cubed standard scores; and for values other than 0, their signs and logarithms."""
    xp, scores = device.xp, standard.apply(device, values)
    nonzero = xp.where(values == 0, xp.nan, values)
    sizes = xp.abs(nonzero)
    return xp.concat([scores * scores * scores, nonzero / sizes, xp.log(sizes)], axis=1)
