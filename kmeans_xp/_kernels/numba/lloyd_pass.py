"""The kernel of a Lloyd pass: skip what the bounds allow, rank the rest, move what changed."""

from typing import Any, NamedTuple

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import (
    Doubles,
    Float,
    Int32s,
    Int64s,
    Reals,
    Table,
)
from kmeans_xp._kernels.numba.bounds import Bounds
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, inlined
from kmeans_xp._kernels.numba.gaps import (
    LIST,
    RUN,
    age,
    list_marked,
    mark_for_group,
    merge_group,
    open_groups,
    renew_groups,
    sure_gap,
)
from kmeans_xp._kernels.numba.launch import own_tile, take_part
from kmeans_xp._kernels.numba.one_row import (
    SPACING,
    add_row,
    add_row_cost,
    in_line,
    row_scale,
    totals_width,
)
from kmeans_xp._kernels.numba.prepare import PassCenters
from kmeans_xp._kernels.numba.recheck import recheck, stored_gap
from kmeans_xp._kernels.numba.rounding import LEAST_SQUARE, LONGEST
from kmeans_xp._kernels.numba.scalars import (
    at,
    cast_like,
    fetch_add,
    lesser,
    lowest_bit,
    pointer,
    rolled,
    scratch,
)
from kmeans_xp._kernels.numba.simd import lanes, load, splat, store
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.tiles import (
    PADDING,
    Layout,
    gather,
    layout,
    normalise,
    pace_of_fetch,
    rank_tile,
    readable_width,
)


class Sums(NamedTuple):
    """What a pass adds up, for each part."""

    weights: Doubles
    anchors: Doubles
    part_totals: Doubles
    """The changes that come of moving rows between clusters, unless there are no anchors."""
    part_costs: Doubles
    """Or else, if there is room for it, the weighted cost of the sure rows."""


class Outcome(NamedTuple):
    labels: Int32s
    unsure: Int32s
    """The rows that were left as they were, in no order."""
    counters: Int64s
    """How many those are, and how many other rows of positive weight moved."""


def build_pass(squared: bool, unit: bool, missing: bool, grouped: bool) -> Kernel:
    def lloyd_pass(
        queue: Int64s,
        table: Table,
        room: Reals,
        centers: PassCenters,
        bounds: Bounds,
        sums: Sums,
        limit: Float,
        outcome: Outcome,
    ) -> None:
        """A row that lies beyond `limit` is unsure. If `bounds` have no gaps, none are kept."""
        all_gaps, order, group_size = bounds.bound_gap, bounds.order, bounds.group_size
        group_of, errors = pointer(bounds.group_of), pointer(centers.errors)
        scale, relative = bounds.rounding.scale, bounds.rounding.relative
        origin, counters = pointer(bounds.rounding.origin), pointer(outcome.counters)
        points, exact = pointer(centers.rounded), pointer(centers.exact)
        spare = own_tile(queue, room, enter_kernel(queue))
        tile = cast_like(spare, errors)
        values, row_step, column_step, n_features = layout(table)
        n_clusters = order.size
        n_groups = (n_clusters + group_size - 1) // group_size if grouped else 1
        cap = splat(tile, limit * scale if limit * scale < LONGEST else LONGEST)
        margins = splat(tile, 1 - relative), splat(tile, 1 + relative), cap
        stale, sublist, marks = scratch(order, LIST), scratch(order, LIST), scratch(queue, RUN)
        # Ranks are the least length, the second least, and the index of the former.
        ranks = scratch(tile, LIST), scratch(tile, LIST), scratch(order, LIST)
        leaders = scratch(tile, LIST), scratch(tile, LIST), scratch(order, LIST)
        own_groups, gaps = scratch(tile, LIST), scratch(tile, LIST)
        no_gaps = scratch(tile, LIST)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            totals = at(
                pointer(sums.part_totals),
                part * (n_clusters + SPACING) * totals_width(n_features, missing),
            )
            n_changed, costs = 0, splat(exact, 0)
            for base in range(start, stop, RUN):
                rows = at(values, base * row_step), row_step, column_step, n_features
                labels, n_rows = at(pointer(outcome.labels), base), lesser(RUN, stop - base)
                cells = at(pointer(all_gaps), base * n_groups) if all_gaps.size else no_gaps
                group_step = (n_rows + PADDING - 1) & -PADDING
                run_gaps = cells, n_groups, group_step, n_rows
                age(run_gaps, labels, centers.center_drift, marks)
                n_stale = list_marked(marks, n_rows, stale)
                if n_stale == 0:
                    continue
                n_readable = readable_width(table, base + n_rows)
                if grouped:
                    open_groups(stale, n_stale, n_rows, labels, group_of, own_groups, leaders)
                for group in range(n_groups):
                    listed, count, own_cells = stale, n_stale, at(cells, group * group_step)
                    if grouped:
                        mark_for_group(own_cells, own_groups, group, n_rows, marks)
                        listed, count = sublist, list_marked(marks, n_rows, sublist)
                    first = group * group_size
                    last = lesser(first + group_size, n_clusters)
                    for position in range(0, count, lanes(tile)):
                        these, upcoming = at(listed, position), at(listed, position + lanes(tile))
                        stride = pace_of_fetch(rows, upcoming, lanes(tile), last - first)
                        gather(rows, these, tile, origin, n_readable, stride == 0, scale)
                        if unit:
                            normalise(tile, n_features, LEAST_SQUARE)
                        ahead = at(rows[0], upcoming[0] * row_step)
                        best, second, index = rank_tile(
                            tile, n_features, points, first, last, squared, missing, ahead, stride
                        )
                        store(at(ranks[0], position), simd.sqrt(best) if squared else best)
                        store(at(ranks[1], position), simd.sqrt(second) if squared else second)
                        simd.store_int32(at(ranks[2], position), index)
                    if grouped:
                        merge_group(ranks, listed, count, leaders, own_cells)
                if grouped:
                    tables = pointer(order), group_of, errors
                    renew_groups(run_gaps, tables, stale, n_stale, leaders, margins, gaps)

                nearest = ranks[2]
                for position in range(0, n_stale, lanes(tile)):
                    these, found = at(stale, position), at(nearest, position)
                    if grouped:
                        gap = simd.look_up(gaps, these)
                        store(found, simd.look_up(leaders[2], these))
                    else:
                        own, rival = load(at(ranks[0], position)), load(at(ranks[1], position))
                        gap = sure_gap(rival, own, simd.look_up(errors, found), margins)
                        if all_gaps.size:
                            simd.scatter(cells, these, gap)
                    count = lesser(lanes(tile), n_stale - position)
                    close_calls = ~simd.less_bits(splat(tile, 0), gap) & ((1 << count) - 1)
                    while close_calls != 0:
                        lane = lowest_bit(close_calls)
                        close_calls, row = close_calls & (close_calls - 1), these[lane] + 0
                        source = in_line(rows, row, spare)
                        found[lane], left = recheck(
                            source, n_features, exact, n_clusters, limit, squared, unit, missing
                        )
                        left = stored_gap(left * scale)
                        group = 0
                        while group < n_groups:
                            cells[group * group_step + row], group = left, rolled(group + 1)
                        if found[lane] < 0:
                            pointer(outcome.unsure)[fetch_add(counters, 1)] = base + row
                            found[lane] = labels[row]
                    if sums.anchors.size:
                        before = simd.look_up(labels, these)
                        marks[position] = simd.unequal_bits(before, load(found))
                if sums.anchors.size:
                    movers = sublist, list_marked(marks, n_stale, sublist), stale, nearest
                    targets = pointer(sums.anchors), totals, sums.weights, base
                    n_changed += _move(rows, spare, labels, movers, targets, squared, unit, missing)
                else:
                    for row in range(n_rows):
                        labels[row] = nearest[row]
                    # Costs are measured here, while the rows are still in cache.
                    for row in range(n_rows if sums.part_costs.size else 0):
                        if labels[row] >= 0:
                            source, point = (
                                in_line(rows, row, spare),
                                at(exact, labels[row] * n_features),
                            )
                            embed = row_scale(source, n_features, exact, unit)
                            weight = pointer(sums.weights)[base + row] if sums.weights.size else 1.0
                            costs = add_row_cost(
                                costs, source, n_features, embed, point, weight, squared, missing
                            )
            if sums.part_costs.size:
                pointer(sums.part_costs)[part] = simd.sum_lanes(costs)
            fetch_add(at(counters, 1), n_changed)

    return lloyd_pass


@inlined
def _move(
    rows: Layout,
    spare: Pointer,
    labels: Pointer,
    movers: Any,
    targets: Any,
    squared: bool,
    unit: bool,
    missing: bool,
) -> int:
    """Move rows to their nearest clusters, and count those that have weight."""
    (positions, count, stale, nearest), (anchors, totals, weights, base) = movers, targets
    n_changed, turn, upcoming = 0, 0, positions[0]
    while turn < count:
        # Reading ahead keeps the address of each store from waiting for two loads.
        turn = rolled(turn + 1)
        position, upcoming = upcoming, positions[turn]
        row, label = stale[position] + 0, nearest[position] + 0
        previous, labels[row], source = labels[row] + 0, label, in_line(rows, row, spare)
        weight = pointer(weights)[base + row] if weights.size else 1.0
        n_changed += weight > 0
        scale, sign = row_scale(source, rows[3], anchors, unit), 1.0
        while label >= 0:
            add_row(source, rows[3], scale, sign, weight, label, anchors, totals, squared, missing)
            label, previous, sign = previous, -1, -1.0
    return n_changed
