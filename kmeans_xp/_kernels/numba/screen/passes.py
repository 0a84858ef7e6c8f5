"""Decides whether wide rows are worth screening in bytes, and launches the kernels that do it."""

import math
from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.bounds import neighbours_together
from kmeans_xp._kernels.numba.launch import aligned_zeros, kernel_for, run
from kmeans_xp._kernels.numba.one_row import padded_width, with_margin
from kmeans_xp._kernels.numba.screen.bounds import MOST_GROUPS, ScreenBounds
from kmeans_xp._kernels.numba.screen.byte_products import PANEL, ROWS_AT_ONCE, SPEED_UP
from kmeans_xp._kernels.numba.screen.floors import MOST_SLOTS
from kmeans_xp._kernels.numba.screen.kernel import Findings, build_screen, room_bytes
from kmeans_xp._kernels.numba.screen.quantise import (
    N_TERMS,
    SQUARE,
    Frame,
    Panels,
    build_panels,
    in_panels,
)
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# With fewer, keeping a bound costs as much as a distance. With more, a sum may not fit 32 bits.
_LEAST_FEATURES, _MOST_FEATURES = 32, 2**16
# Enough rows to tell how many centres the screen leaves, and enough centres to find their middle.
_PROBE_ROWS, _MOST_FOR_ORIGIN = 32, 31
# What the launches and the probe take, in multiply-adds.
_SET_UP = 2**24
# The bounds of a batch of rows fill at most this many floats, so that they stay in cache.
_BATCH_FLOORS = 2**17
_NO_DOUBLES, _NO_SINGLES = np.empty(0), np.empty(0, np.float32)


class Screen(NamedTuple):
    """All that one pass of the screen needs to know of the centres."""

    points: HostArray
    """Wide and embedded."""
    panels: Panels
    bounds: ScreenBounds


def may_gain(values: HostArray, metric: Metric, n_clusters: int, n_measured: float = 1.0) -> bool:
    """Whether the screen beats direct differences, if it leaves so many centres to a row.

    Times are in float32 multiply-adds, as measured on x86 with and without AVX-512.
    """
    n_rows, n_features = values.shape
    if not _LEAST_FEATURES <= n_features <= _MOST_FEATURES:
        return False
    if not SPEED_UP or not metric.squared or metric.missing:
        return False
    products = in_panels(n_clusters) * (n_features / SPEED_UP + 8)
    # Columns that lie apart are copied together, twice.
    rounding = n_features * (16 if values.strides[1] == values.itemsize else 80) + 128 * PANEL
    measuring = n_measured * (8 * n_features + 64 * PANEL)
    # Direct differences take whole tiles of rows, and prepare the centres more slowly.
    direct = (n_rows + 2 * PANEL) * n_clusters * n_features
    return bool(n_rows * (products + rounding + measuring) + _SET_UP < direct)


def open_screen(
    plan: Plan, values: HostArray, metric: Metric, points: HostArray, table_rows: int = 0
) -> Screen | None:
    """A screen for these rows, unless a probe finds that it leaves too many centres to measure.

    With `table_rows`, it keeps bounds for further passes, within the whole table's share of memory.
    """
    n_clusters, n_rows = len(points), len(values)
    if not may_gain(values, metric, n_clusters):
        return None
    affordable = plan.budget // floats(table_rows, copies=2) if table_rows else MOST_GROUPS
    n_panels = -(-n_clusters // PANEL)
    size = PANEL * -(-n_panels // max(1, min(affordable, MOST_GROUPS)))
    order, group_of = np.arange(n_clusters, dtype=np.int32), np.empty(n_clusters, np.int32)
    if table_rows:
        order = neighbours_together(points, order, size)
    group_of[order] = np.arange(n_clusters) // size
    drifts = np.zeros(n_clusters), np.zeros(MOST_GROUPS)
    n_groups = -(-n_clusters // size)
    bounds = ScreenBounds(
        _frame(points), order, group_of, size, n_groups, _NO_DOUBLES, _NO_SINGLES, *drifts
    )
    screen = _screen_of(plan, points, bounds)
    probe = values[:: max(16, n_rows // _PROBE_ROWS)][:_PROBE_ROWS]
    n_measured = screen_rows(plan, probe, metric, screen).counters[1] / len(probe)
    if not may_gain(values, metric, n_clusters, n_measured):
        return None
    if table_rows:
        lower = np.empty(n_rows * n_groups, np.float32)
        bounds = bounds._replace(upper=np.empty(n_rows), lower=lower)
    return screen._replace(bounds=bounds)


def follow_centers(
    plan: Plan, bounds: ScreenBounds, points: HostArray, movement: HostArray
) -> Screen:
    """The screen for another pass. It adds the centres' `movement` to the drift in `bounds`."""
    steps = movement * (bounds.frame.scale * (1 + 1e-6))
    starts = np.arange(0, len(steps), bounds.group_size)
    by_group = bounds.group_drift[: len(starts)]
    # Adding the drift to a bound and taking it away again rounds, which the last term covers.
    by_group += np.maximum.reduceat(steps[bounds.order], starts) + by_group * 2.0**-50
    bounds.center_drift[:] += steps + bounds.center_drift * 2.0**-50
    return _screen_of(plan, points, bounds)


def screen_rows(
    plan: Plan,
    values: HostArray,
    metric: Metric,
    screen: Screen,
    labels: HostArray | None = None,
    limit: float = math.inf,
    with_costs: bool = False,
) -> Findings:
    """Label the rows. `labels` are those of the pass before, and are overwritten."""
    (n_rows, n_features), n_clusters = values.shape, len(screen.points)
    best, second = np.empty((2, n_rows if with_costs else 0), values.dtype)
    found = Findings(
        np.full(n_rows, -1, np.int32) if labels is None else labels,
        best,
        second,
        np.empty(n_rows, np.int32),
        np.zeros(2, np.int64),
    )
    # The rows of a batch, and those of the next, have to stay in cache too.
    most = min(MOST_SLOTS, _BATCH_FLOORS // (n_clusters + 2 * n_features))
    batch = max(1, min(most, max(n_rows // 2, _PROBE_ROWS)) // ROWS_AT_ONCE) * ROWS_AT_ONCE
    run(
        plan,
        kernel_for(plan, build_screen, values.dtype, metric.unit),
        values,
        min(-(-n_rows // (16 * batch)), 8) * batch,
        screen.points.size // SPEED_UP,
        *screen,
        batch,
        limit,
        found,
        room_bytes=room_bytes(n_features, n_clusters, batch),
    )
    return found


def _frame(points: HostArray) -> Frame:
    some = np.sort(points[:: -(-len(points) // _MOST_FOR_ORIGIN)], axis=0)
    spread = float((some[3 * len(some) // 4] - some[len(some) // 4]).max())
    return Frame(with_margin(some[len(some) // 2]), 2.0 ** -max(math.frexp(spread)[1], -420))


def _screen_of(plan: Plan, points: HostArray, bounds: ScreenBounds) -> Screen:
    points = np.ascontiguousarray(points)
    n_panels, n_features = -(-len(points) // PANEL), points.shape[1]
    terms = aligned_zeros((n_panels, N_TERMS, PANEL), np.float32)
    terms[-1, SQUARE] = np.inf
    n_words = n_panels * PANEL * (padded_width(n_features) // 4 + 1)
    panels = Panels(aligned_zeros((n_words,), np.int32), terms.ravel())
    kernel, room = kernel_for(plan, build_panels, points.dtype), 5 * in_panels(n_features)
    run(
        plan,
        kernel,
        points,
        PANEL,
        32 * n_features,
        bounds.order,
        bounds.frame,
        panels,
        room_bytes=room,
    )
    return Screen(points, panels, bounds)
