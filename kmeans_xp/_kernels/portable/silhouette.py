"""Sums of distances from each target to the rows of each group, which silhouettes are made of.

`groups` is int32 with a column per labelling, and no two labellings share a group number, so one
pass over the distances serves them all. Without `targets`, the rows are their own targets.
The result is wide, of shape (targets, groups).
"""

from functools import reduce
from operator import or_
from typing import Any

from kmeans_xp._kernels.portable.distances import map_costs
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.dispatch import primitive
from kmeans_xp._runtime.memory import batches, floats
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp._runtime.plan import Plan

# The targets are measured against this many rows at a time.
_STRIPE = 256


@primitive
def euclidean_sums(
    plan: Plan, values: Array, groups: Array, n_groups: int, targets: Array | None
) -> Array:
    """From every pair of a row and a target."""
    xp, device = plan.xp, plan.device
    targets = values if targets is None else targets
    numbers = device.arange(n_groups, xp.int32)
    n_rows, n_targets = values.shape[0], targets.shape[0]

    def of_rows(rows: slice) -> Array:
        members = xp.astype(_members(groups[rows, :], numbers), device.wide)

        def add_up(_: slice, costs: Array) -> Array:
            return (members @ device.put(xp.sqrt(costs), device.wide)).T

        chunks = map_costs(plan, targets, EUCLIDEAN, values[rows, :], add_up)
        return device.join(chunks, n_targets)

    sums = device.full((n_targets, n_groups), 0, device.wide)
    for stripe in batches(n_rows, _STRIPE):
        sums += of_rows(stripe)
    return sums


@primitive
def manhattan_sums(
    plan: Plan, values: Array, groups: Array, n_groups: int, targets: Array | None
) -> Array:
    """With no pairs: along a sorted column, each gap counts once for every row beyond it.

    Only gaps are added up, so neither an offset nor a far row costs digits.
    """
    xp, device = plan.xp, plan.device
    n_rows = values.shape[0]
    if targets is not None:
        nowhere = device.full((targets.shape[0], groups.shape[1]), -1, xp.int32)
        groups = xp.concat([groups, nowhere])
    first_target = 0 if targets is None else n_rows
    numbers = device.arange(n_groups, xp.int32)

    def of_column(feature: int) -> Array:
        column = joint_column(plan, values, targets, feature)
        order = xp.argsort(column, stable=False)
        places = xp.argsort(order, stable=False)[first_target:]
        column, sorted_groups = xp.take(column, order), xp.take(groups, order, axis=0)
        gaps = column[1:] - column[:-1]

        def of_groups(some: slice) -> Array:
            members = xp.astype(_members(sorted_groups, numbers[some]), xp.int32)
            below = _one_sided(xp, members, gaps)
            above = _one_sided(xp, xp.flip(members, axis=1), xp.flip(gaps))
            return xp.take(below + xp.flip(above, axis=1), places, axis=1)

        group_bytes = floats(column.shape[0], copies=6)
        return device.join(plan.chunks(of_groups, n_groups, group_bytes), n_groups)

    sums = of_column(0)
    for feature in range(1, values.shape[1]):
        sums += of_column(feature)
    return sums.T


def joint_column(plan: Plan, values: Array, targets: Array | None, feature: int) -> Array:
    """One wide column of the rows, followed by that of the targets."""
    tables = [values] if targets is None else [values, targets]
    column = plan.xp.concat([table[:, feature] for table in tables])
    return plan.device.put(column, plan.device.wide)


def _members(groups: Array, numbers: Array) -> Array:
    """The (numbers, rows) marks of who belongs where."""
    return reduce(or_, (groups[:, i] == numbers[:, None] for i in range(groups.shape[1])))


def _one_sided(xp: Any, members: Array, gaps: Array) -> Array:
    """At each position, the sum of the distances to the members before it."""
    passed = xp.astype(xp.cumulative_sum(members[:, :-1], axis=1, dtype=xp.int32), gaps.dtype)
    return xp.cumulative_sum(passed * gaps, axis=1, include_initial=True)
