"""The kernel that labels wide rows: bound every centre by a product of bytes, and measure the few.

A row's centres are measured in float64, from the lowest bound up, until the next bound lies
beyond the best cost so far. Between passes a row keeps an upper bound on the distance to its own
centre, and a lower bound for each group of centres (Ding et al., "Yinyang k-means", 2015).
"""

import math
from typing import Any, NamedTuple

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import (
    Doubles,
    DoubleTable,
    Float,
    Int,
    Int32s,
    Int64s,
    Reals,
    Singles,
    Table,
)
from kmeans_xp._kernels.numba.byte_products import PANEL, ROW_OFFSET, ROWS_AT_ONCE, multiply_panel
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, inlined
from kmeans_xp._kernels.numba.launch import own_tile, take_part
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.one_row import in_line, padded_width, row_cost, row_scale
from kmeans_xp._kernels.numba.quantise import (
    ERROR,
    N_TERMS,
    REACH,
    SQUARE,
    STEP,
    Frame,
    Panels,
    quantise,
    room_for_point,
)
from kmeans_xp._kernels.numba.recheck import recheck, stored_gap
from kmeans_xp._kernels.numba.scalars import (
    at,
    cast_like,
    fetch_add,
    lesser,
    lowest_bit,
    pointer,
    rolled,
    row_of,
    scratch,
)
from kmeans_xp._kernels.numba.simd import less_bits, load, minimum, splat, store
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.tiles import layout

# A row's groups are the bits of one integer.
MOST_GROUPS = 64
MOST_BATCH = 128
_LIST = MOST_BATCH + ROWS_AT_ONCE
_ROW_TERMS = MOST_BATCH * N_TERMS
_PRODUCTS = ROWS_AT_ONCE * PANEL


class ScreenBounds(NamedTuple):
    """Lengths are scaled by the frame. Each bound is stored together with the drift up to then,
    so that a row which is skipped needs no write."""

    frame: Frame
    order: Int32s
    """The clusters, group after group."""
    group_of: Int32s
    group_size: Int
    """A multiple of `PANEL`."""
    upper: Doubles
    """For each row; empty if no other pass follows."""
    lower: Singles
    """For each row and group."""
    center_drift: Doubles
    """How far each centre has moved since the first pass."""
    group_drift: Doubles
    """The same for each group, counting its fastest centre in each step; `MOST_GROUPS` long."""


class Findings(NamedTuple):
    labels: Int32s
    """On the way in, -1 for a row with no bounds."""
    best: Reals
    second: Reals
    """If there is room for them, the two least costs. Close calls may then go either way."""
    unsure: Int32s
    """The rows that were left as they were, in no order."""
    counters: Int64s
    """How many those are, and how many centres were measured."""


def room_bytes(n_features: int, n_clusters: int, batch: int) -> int:
    width, n_lanes = room_for_point(n_features), n_clusters + PANEL
    return 12 * width + batch * (width + 4 * (n_lanes + MOST_GROUPS))


def build_screen(unit: bool) -> Kernel:
    def screen(
        queue: Int64s,
        table: Table,
        room: Reals,
        points: DoubleTable,
        panels: Panels,
        bounds: ScreenBounds,
        batch: Int,
        limit: Float,
        found: Findings,
    ) -> None:
        """Label `batch` rows at a time. A row that lies beyond `limit` is unsure."""
        rows, (n_clusters, n_features) = layout(table), points.shape
        width, n_words = room_for_point(n_features), padded_width(n_features) >> 2
        n_lanes, group_size = room_for_point(n_clusters), bounds.group_size
        n_groups = (n_clusters + group_size - 1) // group_size
        spare = own_tile(queue, room, enter_kernel(queue))
        singles = cast_like(at(spare, width), panels.terms)
        all_floors = at(singles, width)
        group_floors = at(all_floors, batch * n_lanes)
        words = cast_like(at(group_floors, batch * MOST_GROUPS), panels.words)
        # A row that has to be screened takes a slot, with these facts about it.
        numbers, wanted = scratch(queue, MOST_BATCH), scratch(queue, MOST_BATCH)
        scales, own_costs = scratch(points, MOST_BATCH), scratch(points, MOST_BATCH)
        row_terms, products = scratch(singles, _ROW_TERMS), scratch(singles, _PRODUCTS)
        slots, offsets = scratch(queue, _LIST), scratch(queue, _LIST)
        # For each group of a row, the least scaled cost of a centre that was measured and lost.
        lost = scratch(singles, MOST_GROUPS)
        labels, order, exact = pointer(found.labels), pointer(bounds.order), pointer(points)
        center_drift, group_drift = pointer(bounds.center_drift), pointer(bounds.group_drift)
        scale, all_groups = bounds.frame.scale, (2 << (n_groups - 1)) - 1
        # A centre that is not beyond the `_reach` of the best may be the nearest after all.
        error = (n_features + 8) * 2.0**-49
        margins = 1 + error, error if unit else 1e-149
        while True:
            part, row, stop = take_part(queue)
            if part < 0:
                return
            n_measured = 0
            while row < stop:
                first_row, count = row, 0
                while row < stop and count < batch:
                    number, row = row, rolled(row + 1)
                    label, groups, own_cost = labels[number] + 0, all_groups, math.inf
                    lower = at(pointer(bounds.lower), number * n_groups)
                    if label >= 0:
                        upper = pointer(bounds.upper)[number] + center_drift[label]
                        if _open_groups(lower, group_drift, n_groups, upper) & groups == 0:
                            continue
                    source = in_line(rows, number, spare)
                    embed = row_scale(source, n_features, exact, unit)
                    if label >= 0:
                        own_cost = row_cost(
                            source, n_features, embed, row_of(points, label), True, False
                        )
                        upper = _reach(own_cost, margins) * scale
                        pointer(bounds.upper)[number] = upper - center_drift[label]
                        groups &= _open_groups(lower, group_drift, n_groups, upper)
                        if groups == 0:
                            continue
                    own_words, terms = (
                        at(words, count * (width >> 2)),
                        at(row_terms, count * N_TERMS),
                    )
                    step, square, reach, rounding = quantise(
                        source, n_features, embed, bounds.frame, singles, own_words, ROW_OFFSET
                    )
                    terms[STEP], terms[SQUARE] = -2 * step, square
                    terms[REACH], terms[ERROR] = -2 * reach, -2 * rounding
                    numbers[count], wanted[count] = number, groups
                    scales[count], own_costs[count] = embed, own_cost
                    _fill(at(group_floors, count * MOST_GROUPS), n_groups)
                    count += 1

                # If no rows were skipped, the next batch is fetched at an even pace.
                ahead, to_fetch = at(rows[0], row * rows[1]), 0
                if row - first_row == count and rows[1] == n_features:
                    to_fetch = count * n_features
                pace = 4 * ROWS_AT_ONCE * PANEL * 2 // n_lanes + 1
                first = 0
                while first < n_lanes:
                    group, slot, n_listed = first // group_size, 0, 0
                    while slot < count:
                        slots[n_listed], offsets[n_listed] = slot, slot * (width >> 2)
                        n_listed, slot = n_listed + (wanted[slot] >> group & 1), rolled(slot + 1)
                    for spare_slot in range(ROWS_AT_ONCE):
                        offsets[n_listed + spare_slot] = 0
                    panel = at(pointer(panels.words), first * (n_words + 1))
                    panel_terms, turn = at(pointer(panels.terms), first * N_TERMS), 0
                    while turn < n_listed:
                        if turn & (ROWS_AT_ONCE - 1) == 0:
                            stride = pace if to_fetch > 0 else 0
                            listed = at(offsets, turn)
                            multiply_panel(panel, n_words, words, listed, products, ahead, stride)
                            ahead, to_fetch = (
                                at(ahead, stride * n_words),
                                to_fetch - stride * n_words,
                            )
                        slot, product = (
                            slots[turn],
                            at(products, (turn & (ROWS_AT_ONCE - 1)) * PANEL),
                        )
                        floors = _floors(load(product), at(row_terms, slot * N_TERMS), panel_terms)
                        store(at(all_floors, slot * n_lanes + first), floors)
                        least, cell = (
                            simd.min_lanes(floors),
                            at(group_floors, slot * MOST_GROUPS + group),
                        )
                        cell[0] = least if least < cell[0] else cell[0]
                        turn = rolled(turn + 1)
                    first = rolled(first + PANEL)

                slot = 0
                while slot < count:
                    number, embed, best = numbers[slot], scales[slot], own_costs[slot]
                    own_floors = (
                        at(all_floors, slot * n_lanes),
                        at(group_floors, slot * MOST_GROUPS),
                    )
                    groups, slot = wanted[slot], rolled(slot + 1)
                    source, label = in_line(rows, number, spare), labels[number] + 0
                    winner, second = label, math.inf
                    _fill(lost, n_groups)
                    while True:
                        reach = _reach(second if found.best.size else best, margins) * scale
                        position = _take_least(
                            own_floors, n_groups, group_size, n_lanes, reach * reach
                        )
                        if position < 0:
                            break
                        loser = order[position] + 0
                        if loser == label:
                            continue
                        cost = row_cost(
                            source, n_features, embed, row_of(points, loser), True, False
                        )
                        n_measured += 1
                        if cost < best:
                            winner, best, loser, cost = loser, cost, winner, best
                        second = cost if cost < second else second
                        if loser >= 0:
                            group, cost = pointer(bounds.group_of)[loser], cost * scale * scale
                            lost[group] = cost if cost < lost[group] else lost[group]
                    if found.best.size:
                        pointer(found.best)[number], pointer(found.second)[number] = best, second
                        labels[number] = winner if winner >= 0 else 0
                        continue
                    upper = _reach(best, margins)
                    if not (upper < limit and upper * upper < second):
                        winner = recheck(
                            source, n_features, exact, n_clusters, limit, True, unit, False
                        )[0]
                        upper, groups = math.inf, all_groups
                        _fill(lost, n_groups, 0.0)
                    if winner < 0:
                        pointer(found.unsure)[fetch_add(pointer(found.counters), 1)] = number
                        winner = label
                    labels[number] = winner
                    if bounds.upper.size:
                        drift = center_drift[winner] if winner >= 0 else 0.0
                        pointer(bounds.upper)[number] = upper * scale - drift
                        lower = at(pointer(bounds.lower), number * n_groups)
                        if winner != label and label >= 0:
                            # The row's old centre is now a rival, even if its group stayed shut.
                            group = pointer(bounds.group_of)[label] + 0
                            if groups >> group & 1 == 0:
                                held = lower[group] - group_drift[group]
                                own_floors[1][group], groups = held * held, groups | 1 << group
                        _renew(lower, groups, own_floors[1], lost, n_groups, group_drift)
            fetch_add(at(pointer(found.counters), 1), n_measured)

    return screen


@inlined
def _reach(cost: float, margins: tuple[float, float]) -> float:
    return math.sqrt(cost) * margins[0] + margins[1]


@inlined
def _fill(cells: Pointer, n_groups: int, value: float = math.inf) -> None:
    group = 0
    while group < n_groups:
        store(at(cells, group), splat(cells, value))
        group = rolled(group + PANEL)


@inlined
def _open_groups(lower: Pointer, drift: Pointer, n_groups: int, upper: float) -> int:
    """A bit for each group whose lower bound does not exceed `upper`, and for all past the last."""
    shut, group = 0, 0
    while group < n_groups:
        left = simd.subtract(
            simd.load_doubles(at(lower, group), 0, n_groups - group), load(at(drift, group))
        )
        shut |= less_bits(splat(drift, upper), left) << group
        group = rolled(group + DOUBLES)
    return ~shut


@inlined
def _floors(products: Any, row: Pointer, panel: Pointer) -> Any:
    """Lower bounds on a row's scaled costs. Its terms, but for the square, carry a factor -2."""
    floors = simd.add(load(at(panel, SQUARE * PANEL)), splat(panel, row[SQUARE]))
    floors = simd.multiply_add(load(at(panel, REACH * PANEL)), splat(panel, row[ERROR]), floors)
    floors = simd.multiply_add(load(at(panel, ERROR * PANEL)), splat(panel, row[REACH]), floors)
    steps = simd.multiply(load(at(panel, STEP * PANEL)), splat(panel, row[STEP]))
    return simd.multiply_add(products, steps, floors)


@inlined
def _take_least(both: Any, n_groups: int, group_size: int, n_lanes: int, most: float) -> int:
    """The position of the least floor, which is struck out; or -1 if that is over `most`.

    `both` are a row's floors, and the least of each group.
    """
    floors, by_group = both
    least, group = load(by_group), PANEL
    while group < n_groups:
        least, group = minimum(load(at(by_group, group)), least), rolled(group + PANEL)
    value = simd.min_lanes(least)
    if value > most or value == math.inf:
        return -1
    group = _find(by_group, value)
    first = group * group_size
    position = first + _find(at(floors, first), value)
    lane, stop = position & (PANEL - 1), lesser(first + group_size, n_lanes)
    panel = at(floors, position - lane)
    store(panel, simd.with_lane(load(panel), lane, math.inf))
    least = splat(floors, math.inf)
    while first < stop:
        least, first = minimum(load(at(floors, first)), least), rolled(first + PANEL)
    lane = group & (PANEL - 1)
    panel = at(by_group, group - lane)
    store(panel, simd.with_lane(load(panel), lane, simd.min_lanes(least)))
    return position


@inlined
def _find(cells: Pointer, least: float) -> int:
    """The first place of `least`, which is there."""
    first = 0
    while True:
        bits = ~less_bits(splat(cells, least), load(at(cells, first))) & ((1 << PANEL) - 1)
        if bits:
            return first + int(lowest_bit(bits))
        first = rolled(first + PANEL)


@inlined
def _renew(
    lower: Pointer, groups: int, floors: Pointer, lost: Pointer, n_groups: int, drift: Pointer
) -> None:
    """Set the lower bounds of `groups`, from the centres that were left out and those that lost."""
    group = 0
    while group < n_groups:
        least = minimum(load(at(floors, group)), load(at(lost, group)))
        # Tiny costs have lost digits to underflow.
        least = simd.maximum(simd.subtract(least, splat(lost, 1e-37)), splat(lost, 0))
        store(at(lost, group), simd.sqrt(least))
        group = rolled(group + PANEL)
    while groups:
        group, groups = lowest_bit(groups), groups & (groups - 1)
        lower[group] = stored_gap(lost[group] * (1 - 2.0**-21) + drift[group])
