"""The kernel of a Lloyd pass: skip what the bounds allow, rank the rest, move what changed."""

import math
from typing import Any

from kmeans_xp._backend.cpu import simd
from kmeans_xp._backend.cpu.arguments import Doubles, Float, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._backend.cpu.launch import Kernel, Pointer, inlined, take_part
from kmeans_xp._backend.cpu.simd import at, element, lanes, lesser, pointer, scratch, store
from kmeans_xp._backend.cpu.sums import add_row, row_cost, row_scale
from kmeans_xp._backend.cpu.tiles import PADDING, Layout, gather, layout, rank_tile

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
        all_labels: Int32s,
        all_slack: Reals,
        owed: Reals,
        order: Int32s,
        group_of: Int32s,
        group_size: Int,
        anchors: Doubles,
        part_totals: Doubles,
        unsure: Int32s,
        counters: Int64s,
    ) -> None:
        values, row_step, column_step, n_features = layout(table)
        n_rows, n_clusters, tile = all_labels.size, order.size, simd.aligned(room)
        n_groups = (n_clusters + group_size - 1) // group_size
        fresh, grouped = owed.size == 0, n_groups > 1
        lower, upper = element(tile, 1 - relative), element(tile, 1 + relative)
        margins = lower, upper, element(tile, absolute)
        # The rows to look at again; then, by position in that list, what is found for them.
        stale, winners, gaps = scratch(queue, _LIST), scratch(order, _LIST), scratch(tile, _LIST)
        ranks = scratch(tile, _LIST), scratch(tile, _LIST), scratch(order, _LIST)
        leaders = scratch(tile, _LIST), scratch(tile, _LIST), winners
        sublist, positions = scratch(queue, _LIST), scratch(queue, _LIST)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            totals = at(pointer(part_totals), part * n_clusters * (n_features + 3))
            n_changed = 0
            for base in range(start, stop, RUN):
                rows = at(values, base * row_step), row_step, column_step, n_features
                labels, slack = at(pointer(all_labels), base), at(pointer(all_slack), base)
                count = lesser(RUN, stop - base)
                if fresh:
                    for row in range(count):
                        stale[row], labels[row] = row, -1
                elif grouped:
                    shape = n_groups, n_rows, n_clusters
                    count = _age_groups(slack, shape, labels, pointer(owed), count, stale, ranks)
                else:
                    count = _age(slack, labels, pointer(owed), count, stale)

                for group in range(n_groups):
                    listed, n_listed, found = stale, count, leaders
                    own_slack = at(slack, group * n_rows)
                    if grouped:
                        listed, n_listed, found = sublist, 0, ranks
                        for position in range(count):
                            row = stale[position]
                            sublist[n_listed], positions[n_listed] = row, position
                            n_listed += fresh or (
                                (own_slack[row] <= 0) | (pointer(group_of)[labels[row]] == group)
                            )
                            if group == 0:
                                leaders[0][position] = math.inf
                    first = group * group_size
                    span = pointer(points), first, lesser(first + group_size, n_clusters)
                    _rank_rows(rows, listed, n_listed, tile, span, found, squared, unit)
                    if grouped:
                        _merge(ranks, leaders, sublist, positions, n_listed, own_slack)
                if grouped:
                    groups = n_groups, n_rows, pointer(order), pointer(group_of)
                    _renew_groups(slack, groups, stale, count, leaders, margins, gaps)

                for position in range(count):
                    row, label = stale[position], winners[position] + 0
                    if grouped:
                        gap = gaps[position]
                    else:
                        gap = slack[row] = _gap(leaders[1][position], leaders[0][position], margins)
                    if not gap > 0:
                        for group in range(n_groups):
                            slack[group * n_rows + row] = 0
                        label = _recheck(
                            rows, row, pointer(exact_points), n_clusters, squared, unit
                        )
                        if label < 0:
                            pointer(unsure)[simd.fetch_add(pointer(counters), 1)] = base + row
                            continue
                    before = labels[row] + 0
                    if label == before:
                        continue
                    labels[row] = label
                    if anchors.size:
                        weight = pointer(weights)[base + row] if weights.size else 1.0
                        n_changed += weight > 0
                        scale, sign = row_scale(rows, row, unit), 1.0
                        while label >= 0:
                            origins = pointer(anchors)
                            add_row(rows, row, scale, sign, weight, label, origins, totals, squared)
                            label, before, sign = before, -1, -1.0
            simd.fetch_add(at(pointer(counters), 1), n_changed)

    return lloyd_pass


@inlined
def _gap(rival: float, own: float, margins: Any) -> Any:
    """How much farther a rival surely is than the row's own centre."""
    return rival * margins[0] - own * margins[1] - margins[2]


@inlined
def _age(slack: Pointer, labels: Pointer, owed: Pointer, count: int, stale: Pointer) -> int:
    """Charge the centres' movement, and list the rows whose slack is used up."""
    n_stale = 0
    for row in range(count):
        left = slack[row] = (slack[row] - owed[labels[row]]) * element(slack, _DOWN)
        stale[n_stale] = row
        n_stale += left <= 0
    return n_stale


@inlined
def _age_groups(
    slack: Pointer,
    shape: Any,
    labels: Pointer,
    owed: Pointer,
    count: int,
    stale: Pointer,
    room: Any,
) -> int:
    n_groups, n_rows, n_clusters = shape
    own, least = room[0], room[1]
    for row in range(count):
        own[row], least[row] = owed[labels[row]], math.inf
    for group in range(n_groups):
        cells, charge = at(slack, group * n_rows), owed[n_clusters + group]
        for row in range(count):
            left = cells[row] = (cells[row] - (own[row] + charge)) * element(slack, _DOWN)
            least[row] = left if left < least[row] else least[row]
    n_stale = 0
    for row in range(count):
        stale[n_stale] = row
        n_stale += least[row] <= 0
    return n_stale


@inlined
def _rank_rows(
    rows: Layout,
    listed: Pointer,
    count: int,
    tile: Pointer,
    span: Any,
    found: Any,
    squared: bool,
    unit: bool,
) -> None:
    """Find each listed row's two least lengths, and its nearest centre, in a span of centres."""
    for position in range(PADDING):
        listed[count + position] = 0
    for position in range(0, count, lanes(tile)):
        gather(rows, at(listed, position), tile, unit)
        best, second, index = rank_tile(tile, rows[3], span[0], span[1], span[2], squared)
        store(at(found[0], position), simd.sqrt(best) if squared else best)
        store(at(found[1], position), simd.sqrt(second) if squared else second)
        simd.store_int32(at(found[2], position), index)


@inlined
def _merge(
    ranks: Any, leaders: Any, listed: Pointer, positions: Pointer, count: int, slack: Pointer
) -> None:
    """Fold one group's ranks into the leaders, and leave minus its least length as its slack."""
    for entry in range(count):
        position, best = positions[entry], ranks[0][entry]
        slack[listed[entry]] = -best
        if best <= leaders[0][position]:
            leaders[0][position] = best
            leaders[1][position] = ranks[1][entry]
            leaders[2][position] = ranks[2][entry]


@inlined
def _renew_groups(
    slack: Pointer,
    groups: Any,
    stale: Pointer,
    count: int,
    leaders: Any,
    margins: Any,
    gaps: Pointer,
) -> None:
    """Turn the lengths that `_merge` left into slack, and the winners into labels."""
    n_groups, n_rows, order, group_of = groups
    for position in range(count):
        label = leaders[2][position] = order[leaders[2][position]]
        slack[group_of[label] * n_rows + stale[position]] = -leaders[1][position]
        gaps[position] = math.inf
    for group in range(n_groups):
        cells = at(slack, group * n_rows)
        for position in range(count):
            left = cells[stale[position]]
            renewed = _gap(-left, leaders[0][position], margins)
            left = cells[stale[position]] = left if left > 0 else renewed
            gaps[position] = gaps[position] if gaps[position] <= left else left


@inlined
def _recheck(
    rows: Layout, row: int, points: Pointer, n_clusters: int, squared: bool, unit: bool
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
    reach = best * (1 + error) + (error if unit else 1e-300)
    return label if second > reach or (doubt > reach and not unit) else -1
