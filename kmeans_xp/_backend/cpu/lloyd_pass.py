"""The kernel of a Lloyd pass: skip what the bounds allow, rank the rest, move what changed."""

import math
from typing import Any, TypeAlias

from kmeans_xp._backend.cpu import simd
from kmeans_xp._backend.cpu.arguments import Doubles, Float, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._backend.cpu.crew import take_seat
from kmeans_xp._backend.cpu.launch import Kernel, Pointer, inlined, own_tile, take_part
from kmeans_xp._backend.cpu.simd import (
    at,
    element,
    lanes,
    lesser,
    load,
    multiply,
    pointer,
    rolled,
    scratch,
    splat,
    store,
    subtract,
)
from kmeans_xp._backend.cpu.sums import add_row, row_cost, row_scale
from kmeans_xp._backend.cpu.tiles import PADDING, Layout, gather, layout, rank_tile

Slack: TypeAlias = tuple[Pointer, int, int, int]
"""A run's slack: its address, the number of groups, the step between them, and its rows."""

# Rows go through each stage in runs of this length, which stay in cache.
RUN = 1024
_LIST = RUN + PADDING
# Multiplying by this undoes any upward rounding of a slack.
_DOWN = 1 - 2.0**-22


def build_pass(squared: bool, unit: bool) -> Kernel:
    def lloyd_pass(
        queue: Int64s,
        table: Table,
        room: Reals,
        weights: Doubles,
        points: Reals,
        exact_points: Doubles,
        relative: Float,
        absolute: Float,
        limit: Float,
        all_labels: Int32s,
        all_slack: Reals,
        owed: Reals,
        order: Int32s,
        group_of: Reals,
        group_size: Int,
        anchors: Doubles,
        part_totals: Doubles,
        unsure: Int32s,
        counters: Int64s,
    ) -> None:
        tile = own_tile(queue, room, take_seat(queue))
        values, row_step, column_step, n_features = layout(table)
        n_clusters = order.size
        n_groups = (n_clusters + group_size - 1) // group_size
        fresh, grouped = owed.size == 0, n_groups > 1
        margins = (
            splat(tile, 1 - relative),
            splat(tile, 1 + relative),
            splat(tile, absolute),
            splat(tile, limit),
        )
        stale, sublist = scratch(queue, _LIST), scratch(queue, _LIST)
        # Ranks are the least length, the second least, and the index of the former.
        ranks = scratch(tile, _LIST), scratch(tile, _LIST), scratch(order, _LIST)
        leaders = scratch(tile, _LIST), scratch(tile, _LIST), scratch(order, _LIST)
        own_groups, gaps = scratch(tile, _LIST), scratch(tile, _LIST)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            totals = at(pointer(part_totals), part * n_clusters * (n_features + 3))
            n_changed = 0
            for base in range(start, stop, RUN):
                rows = at(values, base * row_step), row_step, column_step, n_features
                labels, n_rows = at(pointer(all_labels), base), lesser(RUN, stop - base)
                group_step = (n_rows + PADDING - 1) & -PADDING
                slack = at(pointer(all_slack), base * n_groups), n_groups, group_step, n_rows
                n_stale = _age(slack, labels, owed, pointer(group_of), stale, own_groups, gaps)
                for group in range(n_groups if n_stale else 0):
                    listed, count, cells = stale, n_stale, at(slack[0], group * group_step)
                    if grouped:
                        listed = sublist
                        count = _list_for_group(cells, own_groups, group, n_rows, listed, leaders)
                    first = group * group_size
                    span = pointer(points), first, lesser(first + group_size, n_clusters)
                    _rank_rows(rows, listed, count, tile, span, ranks, squared, unit)
                    if grouped:
                        _merge(ranks, listed, count, leaders, cells)
                if grouped and n_stale:
                    tables = pointer(order), pointer(group_of)
                    _renew_groups(slack, tables, stale, n_stale, leaders, margins, gaps)
                for position in range(0, 0 if grouped else n_stale, lanes(tile)):
                    rival, own = load(at(ranks[1], position)), load(at(ranks[0], position))
                    store(at(gaps, position), _gap(rival, own, margins))

                for position in range(n_stale):
                    row = stale[position]
                    if grouped:
                        gap, label = gaps[row], leaders[2][row] + 0
                    else:
                        gap, label = gaps[position], ranks[2][position] + 0
                        slack[0][row] = gap
                    before = -1 if fresh else labels[row] + 0
                    if not gap > 0:
                        group = 0
                        while group < n_groups:
                            slack[0][group * group_step + row], group = 0, rolled(group + 1)
                        exact = pointer(exact_points)
                        label = _recheck(rows, row, exact, n_clusters, limit, squared, unit)
                        if label < 0:
                            pointer(unsure)[simd.fetch_add(pointer(counters), 1)] = base + row
                            labels[row] = label = before
                    if label == before:
                        continue
                    labels[row] = label
                    if anchors.size:
                        weight = pointer(weights)[base + row] if weights.size else 1.0
                        n_changed += weight > 0
                        scale, sign, origins = row_scale(rows, row, unit), 1.0, pointer(anchors)
                        while label >= 0:
                            add_row(rows, row, scale, sign, weight, label, origins, totals, squared)
                            label, before, sign = before, -1, -1.0
            simd.fetch_add(at(pointer(counters), 1), n_changed)

    return lloyd_pass


@inlined
def _gap(rival: Any, own: Any, margins: Any) -> Any:
    """How much farther a rival surely is than the row's own centre.

    Capping the rival makes a close call of any row that lies beyond the limit.
    """
    rival = simd.minimum(rival, margins[3])
    return subtract(subtract(multiply(rival, margins[0]), multiply(own, margins[1])), margins[2])


@inlined
def _age(
    slack: Slack,
    labels: Pointer,
    owed: Any,
    group_of: Pointer,
    stale: Pointer,
    own_groups: Pointer,
    least: Pointer,
) -> int:
    """Charge the centres' movement, and list the rows with no slack left in some group.

    Such a row's own group is noted too, as it has to be measured to see whether the row stays.
    """
    cells, n_groups, group_step, n_rows = slack
    zero, none, down = splat(cells, 0), splat(cells, -1), splat(cells, _DOWN)
    # Vectors of labels are read from a copy, whose padding is safe to look up.
    padded, n_stale = scratch(labels, _LIST), 0
    for row in range(n_rows if owed.size else 0):
        padded[row] = labels[row]
    for row in range(PADDING):
        padded[n_rows + row] = 0
    for group in range(n_groups):
        charge = splat(cells, pointer(owed)[owed.size - n_groups + group] if owed.size else 0)
        row = 0
        while row < n_rows:
            cell, left, home = at(cells, group * group_step + row), zero, none
            if owed.size:
                own = (
                    load(at(own_groups, row))
                    if group
                    else simd.look_up(pointer(owed), at(padded, row))
                )
                store(at(own_groups, row), own)
                left = multiply(subtract(load(cell), simd.add(own, charge)), down)
            store(cell, left)
            left = simd.minimum(left, load(at(least, row))) if group else left
            store(at(least, row), left)
            if group == n_groups - 1:
                n_stale = simd.list_spent(stale, n_stale, left, row)
                if group and owed.size:
                    home = simd.where_less(
                        zero, left, none, simd.look_up(group_of, at(padded, row))
                    )
                store(at(own_groups, row), home)
            row = rolled(row + lanes(cells))
    return _trim(stale, n_stale, n_rows)


@inlined
def _trim(listed: Pointer, count: int, n_rows: int) -> int:
    """Drop the padding that whole vectors listed, and pad the list with a row that exists."""
    while count > 0 and listed[count - 1] >= n_rows:
        count -= 1
    for position in range(PADDING):
        listed[count + position] = 0
    return count


@inlined
def _list_for_group(
    cells: Pointer, own_groups: Pointer, group: int, n_rows: int, listed: Pointer, leaders: Any
) -> int:
    count, row = 0, 0
    while row < n_rows:
        apart = subtract(load(at(own_groups, row)), splat(cells, group))
        spent = simd.minimum(load(at(cells, row)), multiply(apart, apart))
        count = simd.list_spent(listed, count, spent, row)
        if group == 0:
            store(at(leaders[0], row), splat(cells, math.inf))
        row = rolled(row + lanes(cells))
    return _trim(listed, count, n_rows)


@inlined
def _rank_rows(
    rows: Layout,
    listed: Pointer,
    count: int,
    tile: Pointer,
    span: Any,
    ranks: Any,
    squared: bool,
    unit: bool,
) -> None:
    """Rank a span of centres for each listed row."""
    for position in range(0, count, lanes(tile)):
        gather(rows, at(listed, position), tile, unit)
        best, second, index = rank_tile(tile, rows[3], span[0], span[1], span[2], squared)
        store(at(ranks[0], position), simd.sqrt(best) if squared else best)
        store(at(ranks[1], position), simd.sqrt(second) if squared else second)
        simd.store_int32(at(ranks[2], position), index)


@inlined
def _merge(ranks: Any, listed: Pointer, count: int, leaders: Any, cells: Pointer) -> None:
    """Fold one group's ranks into each row's leaders, and leave minus its least length as slack."""
    for position in range(count):
        row, best = listed[position], ranks[0][position]
        cells[row] = -best
        if best <= leaders[0][row]:
            leaders[0][row] = best
            leaders[1][row] = ranks[1][position]
            leaders[2][row] = ranks[2][position]


@inlined
def _renew_groups(
    slack: Slack, tables: Any, stale: Pointer, count: int, leaders: Any, margins: Any, gaps: Pointer
) -> None:
    """Turn the lengths that `_merge` left into slack, and the leaders' indices into labels."""
    (cells, n_groups, group_step, n_rows), (order, group_of) = slack, tables
    position, zero = 0, splat(cells, 0)
    while position < count:
        number, position = stale[position], rolled(position + 1)
        label = leaders[2][number] = order[leaders[2][number]]
        cells[element(stale, group_of[label]) * group_step + number] = -leaders[1][number]
    for group in range(n_groups):
        row = 0
        while row < n_rows:
            cell, own = at(cells, group * group_step + row), load(at(leaders[0], row))
            left = load(cell)
            left = simd.where_less(zero, left, left, _gap(subtract(zero, left), own, margins))
            store(cell, left)
            store(at(gaps, row), simd.minimum(left, load(at(gaps, row))) if group else left)
            row = rolled(row + lanes(cells))


@inlined
def _recheck(
    rows: Layout,
    row: int,
    points: Pointer,
    n_clusters: int,
    limit: float,
    squared: bool,
    unit: bool,
) -> int:
    """A close call's label, if float64 leaves no doubt about it; otherwise -1."""
    values, row_step, column_step, n_features = rows
    scale = row_scale(rows, row, unit)
    error = (n_features + 8) * 2.0**-50
    label, best, second, doubt = -1, math.inf, math.inf, math.inf
    for cluster in range(n_clusters):
        point = at(points, cluster * n_features)
        cost = row_cost(rows, row, scale, point, squared)
        if cost <= best * (1 + error):
            # Small multiples of 1/256 add up exactly in any order, so their ties are true ties.
            on_grid = cost < 2.0**36 and not unit
            for column in range(n_features):
                value = values[row * row_step + column * column_step] * 256.0
                on_grid &= (value == simd.floor(value)) & (
                    point[column] * 256 == simd.floor(point[column] * 256)
                )
            if not on_grid and cost < doubt:
                doubt = cost
        if cost < best:
            label, best, second = cluster, cost, best
        elif cost < second:
            second = cost
    if not best < (limit * limit if squared else limit):
        return -1
    reach = best * (1 + error) + (error if unit else 1e-300)
    return label if (second > reach or (doubt > reach and not unit)) else -1
