"""A *floor* is a lower bound on a row's scaled cost at a centre. This finds and searches them."""

import math
from typing import Any, NamedTuple

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.compiler import Pointer, inlined
from kmeans_xp._kernels.numba.one_row import padded_width
from kmeans_xp._kernels.numba.scalars import at, lesser, lowest_bit, pointer, rolled, scratch
from kmeans_xp._kernels.numba.screen.bounds import MOST_GROUPS, ScreenBounds
from kmeans_xp._kernels.numba.screen.byte_products import PANEL, ROWS_AT_ONCE, multiply_panel
from kmeans_xp._kernels.numba.screen.quantise import (
    ERROR,
    N_TERMS,
    REACH,
    SQUARE,
    STEP,
    Panels,
    in_panels,
)
from kmeans_xp._kernels.numba.simd import less_bits, load, minimum, splat, store

MOST_SLOTS = 128
_LIST = MOST_SLOTS + ROWS_AT_ONCE
_PRODUCTS = ROWS_AT_ONCE * PANEL


class Batch(NamedTuple):
    """Rows that are screened together. Each takes a *slot* in all of these."""

    groups: Pointer
    """Those that are open for it."""
    words: Pointer
    terms: Pointer
    """What `quantise` returns, each but the square times -2."""
    floors: Pointer
    """In the order of the groups."""
    group_floors: Pointer
    """The least of each group's."""


@inlined
def find_floors(
    batch: Batch,
    n_slots: int,
    n_features: int,
    panels: Panels,
    bounds: ScreenBounds,
    ahead: Pointer,
    n_ahead: int,
) -> None:
    """Fill in the open groups' floors. Meanwhile, fetch `n_ahead` elements from `ahead`."""
    n_words, slot_words = padded_width(n_features) >> 2, in_panels(n_features) >> 2
    n_lanes, products = in_panels(bounds.order.size), scratch(batch.floors, _PRODUCTS)
    slots, offsets = scratch(batch.groups, _LIST), scratch(batch.groups, _LIST)
    # At this pace, a batch of the same size arrives within the first half of the products.
    pace, first = 8 * ROWS_AT_ONCE * PANEL // n_lanes + 1, 0
    while first < n_lanes:
        group, slot, n_listed = first // bounds.group_size, 0, 0
        while slot < n_slots:
            slots[n_listed], offsets[n_listed] = slot, slot * slot_words
            n_listed, slot = n_listed + (batch.groups[slot] >> group & 1), rolled(slot + 1)
        for spare in range(ROWS_AT_ONCE):
            offsets[n_listed + spare] = 0
        panel = at(pointer(panels.words), first * (n_words + 1))
        panel_terms, turn = at(pointer(panels.terms), first * N_TERMS), 0
        while turn < n_listed:
            slot, place = slots[turn], turn & (ROWS_AT_ONCE - 1)
            if place == 0:
                stride, listed = pace if n_ahead > 0 else 0, at(offsets, turn)
                multiply_panel(panel, n_words, batch.words, listed, products, ahead, stride)
                ahead, n_ahead = at(ahead, stride * n_words), n_ahead - stride * n_words
            row_terms = at(batch.terms, slot * N_TERMS)
            floors = _floors(load(at(products, place * PANEL)), row_terms, panel_terms)
            store(at(batch.floors, slot * n_lanes + first), floors)
            least, cell = simd.min_lanes(floors), at(batch.group_floors, slot * MOST_GROUPS + group)
            cell[0] = least if least < cell[0] else cell[0]
            turn = rolled(turn + 1)
        first = rolled(first + PANEL)


@inlined
def _floors(products: Any, row: Pointer, panel: Pointer) -> Any:
    floors = simd.add(load(at(panel, SQUARE * PANEL)), splat(panel, row[SQUARE]))
    floors = simd.multiply_add(load(at(panel, REACH * PANEL)), splat(panel, row[ERROR]), floors)
    floors = simd.multiply_add(load(at(panel, ERROR * PANEL)), splat(panel, row[REACH]), floors)
    steps = simd.multiply(load(at(panel, STEP * PANEL)), splat(panel, row[STEP]))
    return simd.multiply_add(products, steps, floors)


@inlined
def take_least(batch: Batch, slot: int, bounds: ScreenBounds, most: float) -> int:
    """The cluster with the least floor, which is struck out; or -1 if that is over `most`."""
    n_groups, group_size, n_lanes = bounds.n_groups, bounds.group_size, in_panels(bounds.order.size)
    floors, by_group = at(batch.floors, slot * n_lanes), at(batch.group_floors, slot * MOST_GROUPS)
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
    return int(pointer(bounds.order)[position]) + 0


@inlined
def _find(cells: Pointer, least: float) -> int:
    """The first place of `least`, which is there."""
    first = 0
    while True:
        bits = ~less_bits(splat(cells, least), load(at(cells, first))) & ((1 << PANEL) - 1)
        if bits:
            return first + int(lowest_bit(bits))
        first = rolled(first + PANEL)
