"""Exact nearest centres, and the Lloyd pass built on them."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from kmeans_xp._kernels.portable.distances import (
    FEW_DIFFERENCES,
    direct_bytes,
    direct_costs,
    split_missing,
)
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._kernels.portable.sums import ClusterStats, cluster_stats, net_stats, own_costs
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.memory import batches, floats, how_many, one_hot
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Up to this many rows, two passes over the centres are quicker than setting up a screen.
_FEW_ROWS = 16
# So it is with up to this many multiply-adds, even if all must then be done again exactly.
_FEW_PRODUCTS = 2**15


class Centers(NamedTuple):
    """The centres, as an assignment takes them."""

    values: Array
    """(clusters, features), in the rows' float type."""
    points: Array
    """The same, wide and embedded."""
    movement: Array
    """The length that each has moved since the last assignment, which loosens the rows' bounds."""

    @staticmethod
    def start(plan: Plan, metric: Metric, values: Array) -> "Centers":
        points = metric.embed(plan.xp, plan.device.put(values, plan.device.wide))
        return Centers(values, points, plan.device.full(values.shape[0], 0, plan.device.wide))

    def moved_to(self, plan: Plan, metric: Metric, values: Array) -> "Centers":
        xp = plan.xp
        points = metric.embed(xp, plan.device.put(values, plan.device.wide))
        steps = points - self.points
        movement = xp.sqrt(xp.vecdot(steps, steps)) if metric.squared else metric.cost(xp, steps)
        return Centers(values, points, movement)


class Assignment(NamedTuple):
    """What an assignment keeps beside a block."""

    labels: Array
    bounds: Any = None
    """Whatever lets a kernel skip rows."""


class Changes(NamedTuple):
    stats: ClusterStats
    """What the rows that changed cluster add to the clusters' sums."""
    n_changed: Array
    """Rows of positive weight, as an integer array of shape (1,), so that nobody waits for it."""

    def join(self, other: "Changes") -> "Changes":
        return Changes(self.stats + other.stats, self.n_changed + other.n_changed)


@primitive
def assign_rows(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: Centers,
    anchors: Array,
    before: Assignment | None,
) -> tuple[Assignment, Changes]:
    """The assignment step of Lloyd's algorithm. `anchors` are as for `cluster_stats`.

    With nothing `before`, every row is new. A kernel may overwrite `before`.
    """
    device, values = plan.device, block.values
    if before is None:
        labels = nearest(plan, values, metric, centers.values)
        return Assignment(labels), relabelled(plan, block, metric, anchors, None, labels)
    labels = _screened(plan, values, metric, centers.values)
    unsure, differing = device.true_indices(labels < 0, labels != before.labels)
    labels = _with_close_calls(plan, values, metric, centers.values, labels, unsure)
    changes = _changes_among(plan, block, metric, anchors, before.labels, labels, differing)
    return Assignment(labels), changes


@primitive
def relabelled(
    plan: Plan, block: Block, metric: Metric, anchors: Array, before: Array | None, after: Array
) -> Changes:
    """The changes that come of moving the rows of `block` between clusters."""
    xp, device = plan.xp, plan.device
    if before is not None:
        moved = xp.nonzero(before != after)[0]
        return _changes_among(plan, block, metric, anchors, before, after, moved)
    n_changed = device.full(1, after.shape[0], device.index)
    if block.weights is not None:
        n_changed = _count(plan, block.weights > 0)
    return Changes(cluster_stats(plan, block, metric, anchors, after), n_changed)


def _changes_among(
    plan: Plan,
    block: Block,
    metric: Metric,
    anchors: Array,
    before: Array,
    after: Array,
    rows: Array,
) -> Changes:
    """`relabelled`, where only these `rows` can have moved."""
    xp, device = plan.xp, plan.device
    old, new = device.take_rows(before, rows), device.take_rows(after, rows)
    moved, n_rows = old != new, rows.shape[0]
    old, new = xp.where(moved, old, -1), xp.where(moved, new, -1)
    stats = ClusterStats.zeros(plan, anchors.shape[0], anchors.shape[1], metric.missing)
    for some in batches(n_rows, how_many(plan.budget // 8, floats(anchors.shape[1], copies=2))):
        twice = block.take(device, xp.concat([rows[some], rows[some]]))
        labels = xp.concat([new[some], old[some]])
        stats = stats + net_stats(plan, twice, metric, anchors, labels, some.stop - some.start)
    if block.weights is not None:
        moved = moved & (device.take_rows(block.weights, rows) > 0)
    return Changes(stats, _count(plan, moved))


def _count(plan: Plan, marks: Array) -> Array:
    return plan.xp.sum(plan.xp.astype(marks, plan.device.index), keepdims=True)


@primitive
def nearest(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    """The int32 labels that `exact_labels` would give, found faster."""
    labels = _screened(plan, values, metric, centers)
    if _are_few(plan, values, metric, centers):
        return labels
    return _with_close_calls(plan, values, metric, centers, labels, plan.xp.nonzero(labels < 0)[0])


def _are_few(plan: Plan, values: Array, metric: Metric, centers: Array) -> bool:
    """Whether the rows are too few to pay for a screen."""
    n_rows, n_cells = values.shape[0], math.prod(centers.shape)
    if _can_shortlist(plan, metric) and metric.squared:
        return bool((n_rows - _FEW_ROWS) * n_cells <= _FEW_PRODUCTS)
    # Setting one up costs about as much as measuring three rows directly.
    return bool((n_rows - 3) * n_cells <= FEW_DIFFERENCES)


def _can_shortlist(plan: Plan, metric: Metric) -> bool:
    return not (metric.missing or plan.rounds_products)


def _screen_type(plan: Plan, values: Array, metric: Metric) -> Any:
    # The margins assume that a product keeps every digit of its type.
    return plan.device.wide if plan.rounds_products and metric.squared else values.dtype


def _screened(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    """Exact labels, or -1 where rounding leaves several contenders."""
    xp, device = plan.xp, plan.device
    (n_rows, n_features), n_clusters = values.shape, centers.shape[0]
    if _are_few(plan, values, metric, centers):
        return _label_few(plan, values, metric, centers)
    dtype = _screen_type(plan, values, metric)
    by_product = _masked_product_screen if metric.missing else _product_screen
    screen = by_product if metric.squared else _direct_screen
    contenders = screen(plan, metric, metric.embed(xp, device.put(centers, dtype)))
    code_type = device.wide if plan.rounds_products else xp.float32
    numbers = device.arange(n_clusters, code_type)
    count_and_number = xp.stack([xp.ones_like(numbers), numbers])
    slab = plan.slab_rows(n_clusters * max(n_features, 2)) if metric.squared else 1

    def label(rows: Array) -> Array:
        """-1 for a row with several contenders."""
        points = metric.embed(xp, device.put(rows, dtype))
        if slab > 1 and rows.shape[0] > slab:
            points = xp.reshape(points, (-1, slab, n_features))
        found = count_and_number @ xp.astype(contenders(points), code_type)
        sure = xp.where(found[..., 0, :] == 1, found[..., 1, :], -1.0)
        return xp.astype(xp.reshape(sure, (-1,)), xp.int32)

    def of_chunk(slabs: slice) -> Array:
        return label(values[slabs.start * slab : slabs.stop * slab, :])

    if metric.squared:
        row_bytes = one_hot(n_clusters) + floats(n_clusters // 2 + n_features + 4)
        row_bytes *= 4 if metric.missing else 1
    else:
        row_bytes = direct_bytes(n_clusters, n_features)
    n_slabs, n_left = divmod(n_rows, slab)
    chunks = plan.chunks(of_chunk, n_slabs, slab * row_bytes) if n_slabs else ()
    rest = [label(values[n_rows - n_left :, :])] if n_left else []
    return device.join(chain(chunks, rest), n_rows)


def _with_close_calls(
    plan: Plan, values: Array, metric: Metric, centers: Array, labels: Array, unsure: Array
) -> Array:
    """`labels`, which the caller gives up, with the `unsure` rows decided."""
    device, dtype = plan.device, _screen_type(plan, values, metric)
    n_unsure, n_features = unsure.shape[0], values.shape[1]
    if n_unsure == 0:
        return labels
    fits = floats(n_unsure * n_features, copies=2) <= plan.budget // 3
    if metric.squared and dtype != device.wide and fits:
        # A wide product decides all but the ties, for far less than `exact_labels` would take.
        close_calls = device.put(device.take_rows(values, unsure), device.wide)
        decided = nearest(plan, close_calls, metric, device.put(centers, device.wide))
    else:
        decided = exact_labels(plan, values, metric, centers, unsure)
    return device.scatter(labels, unsure, decided)


class UnmeasurableError(ValueError):
    """Some row is not finite, or too large to square."""


@primitive
def check_and_label(
    plan: Plan, values: Array, metric: Metric, centers: Array, limit: float
) -> Array:
    """`nearest` for rows that may hold anything, which a kernel can do in a single pass.

    A magnitude over `limit` raises `UnmeasurableError`, unless the label is certain all the same.
    """
    require_measurable(plan, values, limit)
    return nearest(plan, values, metric, centers)


@primitive
def check_and_cost(plan: Plan, block: Block, metric: Metric, centers: Array, limit: float) -> float:
    """The weighted cost of the rows at the centres that `check_and_label` gives them."""
    labels = check_and_label(plan, block.values, metric, centers, limit)
    return weighted_sum(plan, block, own_costs(plan, block.values, metric, centers, labels))


def weighted_sum(plan: Plan, block: Block, costs: Array) -> float:
    return float(plan.xp.sum(costs if block.weights is None else costs * block.weights))


def require_measurable(plan: Plan, values: Array, limit: float) -> None:
    if largest_magnitude(plan, values) > limit:
        raise UnmeasurableError


def exact_labels(
    plan: Plan, values: Array, metric: Metric, centers: Array, indices: Array | None = None
) -> Array:
    """The definition of a label, which decides the close calls of every faster path.

    The nearest centre by direct differences in the widest type; the lowest index on a tie.
    With `indices`, only those rows are labelled.
    """
    xp, device = plan.xp, plan.device
    points = metric.embed(xp, device.put(centers, device.wide))
    n_rows = values.shape[0] if indices is None else indices.shape[0]

    def of_chunk(rows: slice) -> Array:
        chunk = values[rows, :] if indices is None else device.take_rows(values, indices[rows])
        # One memory layout, so that the order of summation is the same for every input.
        chunk = xp.reshape(xp.reshape(chunk, (-1,)), chunk.shape)
        differences = metric.embed(xp, device.put(chunk, device.wide))[:, None, :] - points
        return xp.astype(xp.argmin(metric.cost(xp, differences), axis=1), xp.int32)

    return device.join(plan.chunks(of_chunk, n_rows, direct_bytes(*points.shape)), n_rows)


def _label_few(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    """Exact labels, from among the centres that may be nearest to one of the rows."""
    xp, device, n_rows = plan.xp, plan.device, values.shape[0]
    is_tiny = max(1, n_rows - 3) * math.prod(centers.shape) <= FEW_DIFFERENCES
    if is_tiny or not _can_shortlist(plan, metric):
        return exact_labels(plan, values, metric, centers)
    find_contenders = _contenders_by_product if metric.squared else _contenders_by_sum
    contenders = find_contenders(plan, values, metric, device.put(centers, values.dtype))
    if xp.count_nonzero(contenders) == n_rows:
        return xp.astype(xp.argmax(xp.astype(contenders, xp.int8), axis=0), xp.int32)
    near = xp.nonzero(xp.any(contenders, axis=1))[0]
    labels = exact_labels(plan, values, metric, device.take_rows(centers, near))
    return xp.astype(device.take_rows(near, labels), xp.int32)


def _contenders_by_product(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    """As (centres, rows). Nothing the size of the centres is made, so at an offset all contend."""
    xp, n_features, limits = plan.xp, values.shape[1], plan.xp.finfo(values.dtype)
    dots = centers @ values.T
    squares, row_squares = xp.vecdot(centers, centers)[:, None], xp.vecdot(values, values)
    if metric.unit:
        scores, sizes = -dots / xp.sqrt(squares), xp.sqrt(row_squares)
    else:
        scores, sizes = squares - 2 * dots, squares + row_squares
    rounding, tiny = 2 * (n_features + 8) * float(limits.eps), float(limits.smallest_normal)
    errors = rounding * sizes + n_features * tiny
    return scores - errors <= xp.min(scores + errors, axis=0)


def _contenders_by_sum(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    """The same for absolute differences."""
    xp = plan.xp
    terms = xp.abs(centers[:, None, :] - values)
    ones = plan.device.full(values.shape[1], 1, values.dtype)
    costs = xp.reshape(xp.reshape(terms, (-1, ones.shape[0])) @ ones, terms.shape[:2])
    return _near_least(xp, costs, values.shape[1])


def _near_least(xp: Any, costs: Array, n_features: int) -> Array:
    """Marks the direct costs, as (centres, rows), that rounding may have kept from being least."""
    limits = xp.finfo(costs.dtype)
    margin = 1 + 2 * (n_features + 4) * float(limits.eps)
    return costs <= xp.min(costs, axis=0) * margin + n_features * float(limits.smallest_normal)


def _direct_screen(plan: Plan, metric: Metric, centers: Array) -> Callable[[Array], Array]:
    """Return a function that marks, as (centres, rows), the centres that may be nearest."""
    xp = plan.xp
    return lambda rows: _near_least(xp, direct_costs(xp, metric, rows, centers), centers.shape[1])


def _origin_amid(xp: Any, centers: Array) -> Array:
    """The median of a few centres. Any origin is safe, and a far centre cannot pull this one."""
    some = centers[:: max(1, centers.shape[0] // 9), :]
    return xp.sort(some, axis=0, stable=False)[(some.shape[0] - 1) // 2, :]


def _product_screen(plan: Plan, metric: Metric, centers: Array) -> Callable[[Array], Array]:
    """Like `_direct_screen`, by one matrix product about an origin amid the centres.

    With r = |centre - origin| and reach >= |row| + |origin|, a score is off by at most
    `rounding` * r * (reach + r). Only centres with r <= 4 * reach + 2 * min(r) can contend, so one
    far centre does not widen the margin of the rows near the others.
    """
    xp = plan.xp
    n_features, limits = centers.shape[1], xp.finfo(centers.dtype)
    rounding, tiny = (n_features + 8) * float(limits.eps), float(limits.smallest_normal)
    origin = _origin_amid(xp, centers)
    shifted = centers - origin
    squares = xp.vecdot(shifted, shifted)
    slopes, constants = -2 * shifted, (squares + 2 * (shifted @ origin))[:, None]
    origin_norm = xp.sqrt(xp.vecdot(origin, origin))
    least, most = xp.sqrt(xp.min(squares)), xp.sqrt(xp.max(squares))
    # Rounding onto the unit sphere moves the centres themselves.
    floor = 8 * rounding if metric.unit else n_features * tiny

    def contenders(rows: Array) -> Array:
        scores = slopes @ rows.mT
        scores += constants
        reach = xp.sqrt(xp.vecdot(rows, rows)) + origin_norm
        radius = xp.minimum(4 * reach + 2 * least, most)
        margin = (2 * rounding) * radius * (reach + radius) + floor
        return scores <= (xp.min(scores, axis=-2) + margin)[..., None, :]

    return contenders


def _masked_product_screen(plan: Plan, metric: Metric, centers: Array) -> Callable[[Array], Array]:
    """Like `_product_screen`, where each row counts only the columns that it has.

    A centre's squared length then differs from row to row, and so takes a second product.
    """
    xp = plan.xp
    n_features, limits = centers.shape[1], xp.finfo(centers.dtype)
    rounding = 4 * (n_features + 8) * float(limits.eps)
    floor = n_features * float(limits.smallest_normal)
    origin = _origin_amid(xp, centers)
    shifted = centers - origin
    slopes, squares = -2 * shifted, shifted * shifted

    def contenders(rows: Array) -> Array:
        near_rows, observed = split_missing(xp, rows - origin)
        lengths = squares @ observed.mT
        scores = lengths + slopes @ near_rows.mT
        errors = rounding * (lengths + xp.vecdot(near_rows, near_rows)[..., None, :]) + floor
        return scores - errors <= xp.min(scores + errors, axis=-2, keepdims=True)

    return contenders
