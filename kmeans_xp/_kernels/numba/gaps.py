"""How a Lloyd pass spends and renews the bound gaps of a run of rows. `bounds` defines them."""

import math
from typing import Any, TypeAlias

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.compiler import Pointer, inlined
from kmeans_xp._kernels.numba.scalars import at, element, lesser, pointer, rolled, scratch
from kmeans_xp._kernels.numba.simd import lanes, load, multiply, splat, store, subtract
from kmeans_xp._kernels.numba.tiles import PADDING

RunGaps: TypeAlias = tuple[Pointer, int, int, int]
"""A run's gaps: their address, the number of groups, the step between those, and the rows."""

# Rows go through each stage in runs of this length, which stay in cache.
RUN = 1024
LIST = RUN + PADDING
# Multiplying by this undoes any upward rounding of a gap.
_DOWN = 1 - 2.0**-22


@inlined
def sure_gap(rival: Any, own: Any, error: Any, margins: Any) -> Any:
    """How much farther a rival surely is than the row's own centre; 0 in a close call.

    Capping the rival makes a close call of any row that lies beyond the limit.
    """
    rival = multiply(simd.minimum(rival, margins[2]), margins[0])
    gap = subtract(subtract(rival, multiply(own, margins[1])), error)
    return simd.maximum(gap, subtract(margins[0], margins[0]))


@inlined
def age(run_gaps: RunGaps, labels: Pointer, center_drift: Any, marks: Pointer) -> None:
    """Charge the centres' movement, and mark the rows with no gap left in some group.

    With no `center_drift`, the rows are new, and have neither a gap nor a label.
    """
    cells, n_groups, group_step, n_rows = run_gaps
    zero, by_group, row = (
        splat(cells, 0),
        at(pointer(center_drift), center_drift.size - n_groups),
        0,
    )
    if center_drift.size == 0:
        while row < n_rows:
            labels[row], row = -1, row + 1
    elif n_rows < group_step:  # Whole vectors of labels are looked up, so the last are padded.
        padded = scratch(labels, LIST)
        while row < group_step:
            padded[row], row = labels[lesser(row, n_rows - 1)], rolled(row + 1)
        labels = padded
    row = 0
    while row < n_rows:
        own = simd.look_up(pointer(center_drift), at(labels, row)) if center_drift.size else zero
        group, spent = 0, 0
        while group < n_groups:
            cell, left = at(cells, group * group_step + row), zero
            if center_drift.size:
                charge = simd.add(own, splat(cells, by_group[group]))
                left = multiply(subtract(load(cell), charge), splat(cells, _DOWN))
            store(cell, left)
            group, spent = group + 1, spent | ~simd.less_bits(zero, left)
        marks[row] = spent
        row = rolled(row + lanes(cells))


@inlined
def list_marked(marks: Pointer, n_rows: int, listed: Pointer) -> int:
    """List rows, pad the list with the last of them, and return their count.

    `marks` has a bit for each row of a vector, at its first row. Listing is a loop of its own, or
    the loads that decide each mark would wait for the stores that list the one before.
    """
    count, row = 0, 0
    while row < n_rows:
        count = simd.list_bits(listed, count, marks[row], row)
        row = rolled(row + lanes(listed))
    while count > 0 and listed[count - 1] >= n_rows:
        count -= 1
    last = splat(listed, listed[count - 1] if count else 0)
    store(at(listed, count), last)
    store(at(listed, count + lanes(listed)), last)
    return count


@inlined
def open_groups(
    stale: Pointer,
    count: int,
    n_rows: int,
    labels: Pointer,
    group_of: Pointer,
    own_groups: Pointer,
    leaders: Any,
) -> None:
    """Note each stale row's own group, which has to be measured to see whether the row stays."""
    for row in range(0, n_rows, lanes(own_groups)):
        store(at(own_groups, row), splat(own_groups, -1))
        store(at(leaders[0], row), splat(own_groups, math.inf))
    for position in range(count):
        row = stale[position]
        if labels[row] >= 0:
            own_groups[row] = group_of[labels[row]]


@inlined
def mark_for_group(
    cells: Pointer, own_groups: Pointer, group: int, n_rows: int, marks: Pointer
) -> None:
    row = 0
    while row < n_rows:
        apart = subtract(load(at(own_groups, row)), splat(cells, group))
        spent = simd.minimum(load(at(cells, row)), multiply(apart, apart))
        marks[row] = ~simd.less_bits(splat(cells, 0), spent)
        row = rolled(row + lanes(cells))


@inlined
def merge_group(ranks: Any, listed: Pointer, count: int, leaders: Any, cells: Pointer) -> None:
    """Fold one group's ranks into each row's leaders, and leave minus its least length as gap."""
    for position in range(count):
        row, best = listed[position], ranks[0][position]
        cells[row] = -best
        if best <= leaders[0][row]:
            leaders[0][row] = best
            leaders[1][row] = ranks[1][position]
            leaders[2][row] = ranks[2][position]


@inlined
def renew_groups(
    run_gaps: RunGaps,
    tables: Any,
    stale: Pointer,
    count: int,
    leaders: Any,
    margins: Any,
    gaps: Pointer,
) -> None:
    """Turn the lengths from `merge_group` into gaps, and the leaders' indices into labels."""
    (cells, n_groups, group_step, n_rows), (order, group_of, errors) = run_gaps, tables
    position, zero = 0, splat(cells, 0)
    while position < count:
        number, position = stale[position], rolled(position + 1)
        label = leaders[2][number] = order[leaders[2][number]]
        cells[element(stale, group_of[label]) * group_step + number] = -leaders[1][number]
        leaders[1][number] = errors[label]
    for group in range(n_groups):
        row = 0
        while row < n_rows:
            cell, own = at(cells, group * group_step + row), load(at(leaders[0], row))
            left = load(cell)
            renewed = sure_gap(subtract(zero, left), own, load(at(leaders[1], row)), margins)
            # A plain choice would become a masked store, which is slow on some CPUs.
            left = simd.add(simd.maximum(left, zero), simd.where_less(zero, left, zero, renewed))
            store(cell, left)
            store(at(gaps, row), simd.minimum(left, load(at(gaps, row))) if group else left)
            row = rolled(row + lanes(cells))
