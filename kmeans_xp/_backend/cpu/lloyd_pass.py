"""The kernel of a Lloyd pass: skip what the bounds allow, rank the rest, move what changed."""

import math
from typing import Any, TypeAlias

from kmeans_xp._backend.cpu import simd
from kmeans_xp._backend.cpu.arguments import (
    Doubles,
    Float,
    Int,
    Int32s,
    Int64s,
    Reals,
    Singles,
    Table,
)
from kmeans_xp._backend.cpu.crew import take_seat
from kmeans_xp._backend.cpu.launch import Kernel, Pointer, inlined, own_tile, take_part
from kmeans_xp._backend.cpu.one_row import add_row, in_line, row_scale, totals_width
from kmeans_xp._backend.cpu.recheck import recheck
from kmeans_xp._backend.cpu.rounding import LONGEST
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
from kmeans_xp._backend.cpu.tiles import PADDING, Layout, gather, layout, rank_tile, readable_width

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
        origin: Doubles,
        points: Singles,
        errors: Singles,
        relative: Float,
        exact_points: Doubles,
        limit: Float,
        all_labels: Int32s,
        all_slack: Singles,
        owed: Singles,
        order: Int32s,
        group_of: Singles,
        group_size: Int,
        anchors: Doubles,
        part_totals: Doubles,
        unsure: Int32s,
        counters: Int64s,
    ) -> None:
        """With no slack, nothing is kept for another pass. With no anchors, nothing is summed."""
        spare = own_tile(queue, room, take_seat(queue))
        tile = simd.as_singles(spare)
        values, row_step, column_step, n_features = layout(table)
        n_clusters = order.size
        n_groups = (n_clusters + group_size - 1) // group_size
        grouped = n_groups > 1
        cap = splat(tile, limit if limit < LONGEST else LONGEST)
        margins = splat(tile, 1 - relative), splat(tile, 1 + relative), cap
        stale, sublist, marks = scratch(order, _LIST), scratch(order, _LIST), scratch(queue, RUN)
        # Ranks are the least length, the second least, and the index of the former.
        ranks = scratch(tile, _LIST), scratch(tile, _LIST), scratch(order, _LIST)
        leaders = scratch(tile, _LIST), scratch(tile, _LIST), scratch(order, _LIST)
        own_groups, gaps, no_slack = (
            scratch(tile, _LIST),
            scratch(tile, _LIST),
            scratch(tile, _LIST),
        )
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            totals = at(pointer(part_totals), part * n_clusters * totals_width(n_features))
            n_changed = 0
            for base in range(start, stop, RUN):
                rows = at(values, base * row_step), row_step, column_step, n_features
                labels, n_rows = at(pointer(all_labels), base), lesser(RUN, stop - base)
                cells = at(pointer(all_slack), base * n_groups) if all_slack.size else no_slack
                group_step = (n_rows + PADDING - 1) & -PADDING
                slack = cells, n_groups, group_step, n_rows
                _age(slack, labels, owed, pointer(group_of), marks, own_groups, gaps)
                n_stale = _list_marked(marks, n_rows, stale)
                if n_stale == 0:
                    continue
                n_readable = readable_width(table, base + n_rows)
                for group in range(n_groups):
                    listed, count, own_cells = stale, n_stale, at(cells, group * group_step)
                    if grouped:
                        _mark_for_group(own_cells, own_groups, group, n_rows, marks, leaders)
                        listed, count = sublist, _list_marked(marks, n_rows, sublist)
                    first = group * group_size
                    last = lesser(first + group_size, n_clusters)
                    for position in range(0, count, lanes(tile)):
                        gather(rows, at(listed, position), tile, unit, pointer(origin), n_readable)
                        best, second, index = rank_tile(
                            tile, n_features, pointer(points), first, last, squared
                        )
                        store(at(ranks[0], position), simd.sqrt(best) if squared else best)
                        store(at(ranks[1], position), simd.sqrt(second) if squared else second)
                        simd.store_int32(at(ranks[2], position), index)
                    if grouped:
                        _merge(ranks, listed, count, leaders, own_cells)
                if grouped:
                    tables = pointer(order), pointer(group_of), pointer(errors)
                    _renew_groups(slack, tables, stale, n_stale, leaders, margins, gaps)

                nearest = ranks[2]
                for position in range(0, n_stale, lanes(tile)):
                    these, found = at(stale, position), at(nearest, position)
                    if grouped:
                        gap = simd.look_up(gaps, these)
                        store(found, simd.look_up(leaders[2], these))
                    else:
                        own, rival = load(at(ranks[0], position)), load(at(ranks[1], position))
                        gap = _gap(rival, own, simd.look_up(pointer(errors), found), margins)
                        if all_slack.size:
                            simd.scatter(cells, these, gap)
                    count = lesser(lanes(tile), n_stale - position)
                    close_calls = ~simd.less_bits(splat(tile, 0), gap) & ((1 << count) - 1)
                    while close_calls != 0:
                        lane = simd.lowest_bit(close_calls)
                        close_calls, row = close_calls & (close_calls - 1), these[lane] + 0
                        source, exact = in_line(rows, row, spare), pointer(exact_points)
                        found[lane], left = recheck(
                            source, n_features, exact, n_clusters, limit, squared, unit
                        )
                        group = 0
                        while group < n_groups:
                            cells[group * group_step + row], group = left, rolled(group + 1)
                        if found[lane] < 0:
                            pointer(unsure)[simd.fetch_add(pointer(counters), 1)] = base + row
                            found[lane] = labels[row]
                    if anchors.size:
                        marks[position] = simd.unequal_bits(
                            simd.look_up(labels, these), load(found)
                        )
                if anchors.size:
                    movers = sublist, _list_marked(marks, n_stale, sublist), stale, nearest
                    sums = pointer(anchors), totals, weights, base
                    n_changed += _move(rows, spare, labels, movers, sums, squared, unit)
                else:
                    for row in range(n_rows):
                        labels[row] = nearest[row]
            simd.fetch_add(at(pointer(counters), 1), n_changed)

    return lloyd_pass


@inlined
def _move(
    rows: Layout, spare: Pointer, labels: Pointer, movers: Any, sums: Any, squared: bool, unit: bool
) -> int:
    """Move rows to their nearest clusters, and count those that have weight."""
    (positions, count, stale, nearest), (anchors, totals, weights, base) = movers, sums
    n_changed, turn, upcoming = 0, 0, positions[0]
    while turn < count:
        # Reading ahead keeps the address of each store from waiting for two loads.
        turn = rolled(turn + 1)
        position, upcoming = upcoming, positions[turn]
        row, label = stale[position] + 0, nearest[position]
        previous, labels[row], source = labels[row], label, in_line(rows, row, spare)
        weight = pointer(weights)[base + row] if weights.size else 1.0
        n_changed += weight > 0
        scale = row_scale(source, rows[3], anchors, unit)
        add_row(source, rows[3], scale, 1.0, weight, label, anchors, totals, squared)
        if previous >= 0:
            add_row(source, rows[3], scale, -1.0, weight, previous, anchors, totals, squared)
    return n_changed


@inlined
def _gap(rival: Any, own: Any, error: Any, margins: Any) -> Any:
    """How much farther a rival surely is than the row's own centre; 0 in a close call.

    Capping the rival makes a close call of any row that lies beyond the limit.
    """
    rival = multiply(simd.minimum(rival, margins[2]), margins[0])
    gap = subtract(subtract(rival, multiply(own, margins[1])), error)
    return simd.maximum(gap, subtract(margins[0], margins[0]))


@inlined
def _age(
    slack: Slack,
    labels: Pointer,
    owed: Any,
    group_of: Pointer,
    marks: Pointer,
    own_groups: Pointer,
    least: Pointer,
) -> None:
    """Charge the centres' movement, and mark the rows with no slack left in some group.

    Such a row's own group is noted too, as it has to be measured to see whether the row stays.
    """
    cells, n_groups, group_step, n_rows = slack
    zero, none, down = splat(cells, 0), splat(cells, -1), splat(cells, _DOWN)
    if owed.size == 0:
        for row in range(n_rows):
            labels[row] = -1
    elif n_rows < group_step:  # Whole vectors of labels are looked up, so the last are padded.
        padded = scratch(labels, _LIST)
        for row in range(group_step):
            padded[row] = labels[lesser(row, n_rows - 1)]
        labels = padded
    for group in range(n_groups):
        charge = splat(cells, pointer(owed)[owed.size - n_groups + group] if owed.size else 0)
        row = 0
        while row < n_rows:
            cell, left, home = at(cells, group * group_step + row), zero, none
            if owed.size:
                if group:
                    own = load(at(own_groups, row))
                else:
                    own = simd.look_up(pointer(owed), at(labels, row))
                store(at(own_groups, row), own)
                left = multiply(subtract(load(cell), simd.add(own, charge)), down)
            store(cell, left)
            if n_groups > 1:
                left = simd.minimum(left, load(at(least, row))) if group else left
                store(at(least, row), left)
                if group == n_groups - 1:
                    if owed.size:
                        own = simd.look_up(group_of, at(labels, row))
                        home = simd.where_less(zero, left, none, own)
                    store(at(own_groups, row), home)
            marks[row] = ~simd.less_bits(zero, left)
            row = rolled(row + lanes(cells))


@inlined
def _list_marked(marks: Pointer, n_rows: int, listed: Pointer) -> int:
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
def _mark_for_group(
    cells: Pointer, own_groups: Pointer, group: int, n_rows: int, marks: Pointer, leaders: Any
) -> None:
    row = 0
    while row < n_rows:
        apart = subtract(load(at(own_groups, row)), splat(cells, group))
        spent = simd.minimum(load(at(cells, row)), multiply(apart, apart))
        marks[row] = ~simd.less_bits(splat(cells, 0), spent)
        if group == 0:
            store(at(leaders[0], row), splat(cells, math.inf))
        row = rolled(row + lanes(cells))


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
    (cells, n_groups, group_step, n_rows), (order, group_of, errors) = slack, tables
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
            renewed = _gap(subtract(zero, left), own, load(at(leaders[1], row)), margins)
            left = simd.where_less(zero, left, left, renewed)
            store(cell, left)
            store(at(gaps, row), simd.minimum(left, load(at(gaps, row))) if group else left)
            row = rolled(row + lanes(cells))
