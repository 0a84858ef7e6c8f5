"""The screen's kernel.

A row's centres are measured in float64, from the lowest floor up, until the next floor lies beyond
the best cost so far.
"""

import math
from typing import Any, NamedTuple

from kmeans_xp._kernels.numba.arguments import DoubleTable, Float, Int, Int32s, Int64s, Reals, Table
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, inlined
from kmeans_xp._kernels.numba.launch import own_tile, take_part
from kmeans_xp._kernels.numba.one_row import in_line, row_cost, row_scale
from kmeans_xp._kernels.numba.recheck import recheck
from kmeans_xp._kernels.numba.scalars import (
    at,
    cast_like,
    fetch_add,
    pointer,
    rolled,
    row_of,
    scratch,
)
from kmeans_xp._kernels.numba.screen.bounds import (
    MOST_GROUPS,
    ScreenBounds,
    every_group,
    fill_groups,
    open_groups,
    set_lower,
    set_upper,
)
from kmeans_xp._kernels.numba.screen.byte_products import ROW_OFFSET
from kmeans_xp._kernels.numba.screen.floors import MOST_SLOTS, Batch, find_floors, take_least
from kmeans_xp._kernels.numba.screen.quantise import (
    ERROR,
    N_TERMS,
    REACH,
    SQUARE,
    STEP,
    Panels,
    in_panels,
    quantise,
)
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._kernels.numba.tiles import layout

_ALL_TERMS = MOST_SLOTS * N_TERMS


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


def room_bytes(n_features: int, n_clusters: int, most_slots: int) -> int:
    """A row in the table's type and in float32; and each slot's bytes and floors."""
    width = in_panels(n_features)
    return 12 * width + most_slots * (width + 4 * (in_panels(n_clusters) + MOST_GROUPS))


def build_screen(unit: bool) -> Kernel:
    def screen(
        queue: Int64s,
        table: Table,
        room: Reals,
        points: DoubleTable,
        panels: Panels,
        bounds: ScreenBounds,
        most_slots: Int,
        limit: Float,
        found: Findings,
    ) -> None:
        """A row that lies beyond `limit` is unsure."""
        rows, (n_clusters, n_features) = layout(table), points.shape
        width, n_groups, scale = in_panels(n_features), bounds.n_groups, bounds.frame.scale
        labels, exact, counters = pointer(found.labels), pointer(points), pointer(found.counters)
        spare = own_tile(queue, room, enter_kernel(queue))
        singles = cast_like(at(spare, width), panels.terms)
        floors = at(singles, width)
        group_floors = at(floors, most_slots * in_panels(n_clusters))
        words = cast_like(at(group_floors, most_slots * MOST_GROUPS), panels.words)
        terms = scratch(singles, _ALL_TERMS)
        batch = Batch(scratch(queue, MOST_SLOTS), words, terms, floors, group_floors)
        numbers = scratch(queue, MOST_SLOTS)
        embeddings, own_costs = scratch(points, MOST_SLOTS), scratch(points, MOST_SLOTS)
        # For each group of a row, the least scaled cost of a centre that was measured and lost.
        lost = scratch(singles, MOST_GROUPS)
        while True:
            part, following, stop = take_part(queue)
            if part < 0:
                return
            n_measured = 0
            while following < stop:
                # Give a slot to each row that its bounds do not settle.
                first, n_slots = following, 0
                while following < stop and n_slots < most_slots:
                    row, following = following, rolled(following + 1)
                    label, groups, own_cost = labels[row] + 0, every_group(bounds), math.inf
                    if label >= 0 and open_groups(bounds, row, label) == 0:
                        continue
                    source = in_line(rows, row, spare)
                    embed = row_scale(source, n_features, exact, unit)
                    if label >= 0:
                        own_cost = _cost(source, embed, points, label)
                        set_upper(bounds, row, label, _reach(own_cost, n_features, unit))
                        groups = open_groups(bounds, row, label)
                    if groups != 0:
                        numbers[n_slots], batch.groups[n_slots] = row, groups
                        embeddings[n_slots], own_costs[n_slots] = embed, own_cost
                        _fill_slot(batch, n_slots, source, n_features, embed, bounds, singles)
                        n_slots += 1

                # If no row was skipped, those that follow are likely to be needed too.
                is_dense = following - first == n_slots and rows[1] == n_features
                ahead, n_ahead = at(rows[0], following * rows[1]), is_dense * n_slots * n_features
                find_floors(batch, n_slots, n_features, panels, bounds, ahead, n_ahead)

                for slot in range(n_slots):
                    row, groups = numbers[slot], batch.groups[slot]
                    source, label = in_line(rows, row, spare), labels[row] + 0
                    winner, best, second = label, own_costs[slot], math.inf
                    fill_groups(lost, n_groups, math.inf)
                    while True:
                        reach = _reach(second if found.best.size else best, n_features, unit)
                        loser = take_least(batch, slot, bounds, (reach * scale) * (reach * scale))
                        if loser < 0:
                            break
                        if loser == label:
                            continue
                        cost = _cost(source, embeddings[slot], points, loser)
                        n_measured += 1
                        if cost < best:
                            winner, best, loser, cost = loser, cost, winner, best
                        second = cost if cost < second else second
                        if loser >= 0:
                            group, cost = pointer(bounds.group_of)[loser], cost * scale * scale
                            lost[group] = cost if cost < lost[group] else lost[group]
                    if found.best.size:
                        pointer(found.best)[row], pointer(found.second)[row] = best, second
                        labels[row] = winner if winner >= 0 else 0
                        continue
                    if not (reach < limit and reach * reach < second):
                        flags = True, unit, False
                        winner, _ = recheck(source, n_features, exact, n_clusters, limit, *flags)
                        reach, groups = math.inf, every_group(bounds)
                        fill_groups(lost, n_groups, 0.0)
                    if winner < 0:
                        pointer(found.unsure)[fetch_add(counters, 1)], winner = row, label
                    labels[row] = winner
                    if bounds.upper.size:
                        unmeasured = at(group_floors, slot * MOST_GROUPS)
                        former = -1 if winner == label else label
                        set_upper(bounds, row, winner, reach)
                        set_lower(bounds, row, groups, former, unmeasured, lost)
            fetch_add(at(counters, 1), n_measured)

    return screen


@inlined
def _cost(row: Pointer, embed: float, points: DoubleTable, cluster: int) -> Any:
    return row_cost(row, points.shape[1], embed, row_of(points, cluster), True, False)


@inlined
def _reach(cost: float, n_features: int, unit: bool) -> float:
    """A centre that lies beyond this is surely farther than one with this computed `cost`."""
    error = (n_features + 8) * 2.0**-49
    return math.sqrt(cost) * (1 + error) + (error if unit else 1e-149)


@inlined
def _fill_slot(
    batch: Batch,
    slot: int,
    row: Pointer,
    n_features: int,
    embed: float,
    bounds: ScreenBounds,
    singles: Pointer,
) -> None:
    words = at(batch.words, slot * (in_panels(n_features) >> 2))
    step, square, reach, error = quantise(
        row, n_features, embed, bounds.frame, singles, words, ROW_OFFSET
    )
    terms = at(batch.terms, slot * N_TERMS)
    terms[STEP], terms[SQUARE] = -2 * step, square
    terms[REACH], terms[ERROR] = -2 * reach, -2 * error
    fill_groups(at(batch.group_floors, slot * MOST_GROUPS), bounds.n_groups, math.inf)
