"""Rounds rows and centres to bytes, and says how far that moved them.

With x = x' + e and c = c' + f, the product x.c exceeds x'.c' by at most |e||c| + |x'||f|. So one
product of bytes gives a lower bound on a squared distance. Points are first moved to an origin
amid the centres, and scaled by a power of two into the range of float32.
"""

import math
from typing import NamedTuple

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Doubles, Float, Int32s, Int64s, Reals, Singles, Table
from kmeans_xp._kernels.numba.compiler import Kernel, Pointer, inlined
from kmeans_xp._kernels.numba.launch import own_tile, take_part
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.one_row import padded_width, row_offsets
from kmeans_xp._kernels.numba.scalars import at, cast_like, pointer, rolled, row_of
from kmeans_xp._kernels.numba.screen.byte_products import LEVELS, PANEL, ROW_OFFSET, store_bytes
from kmeans_xp._kernels.numba.simd import add_cost, load, splat
from kmeans_xp._kernels.numba.spin_pool import enter_kernel

# Within these, no term of a bound overflows or underflows.
_MOST_SQUARE, _LEAST_STEP = 1e30, 1e-14
# The squared length given to a point that is out of range, so that its bounds rule out nothing.
_NO_BOUND = -1e38
# The fields of a quantised point.
STEP, SQUARE, REACH, ERROR, N_TERMS = range(5)


class Frame(NamedTuple):
    origin: Doubles
    scale: Float


class Panels(NamedTuple):
    """The centres as bytes, in the order of their groups."""

    words: Int32s
    """For each panel, a vector that cancels `ROW_OFFSET`, and then one for each word."""
    terms: Singles
    """For each panel, a vector of each field that `quantise` returns."""


@inlined
def in_panels(count: int) -> int:
    """Columns or centres, rounded up to whole vectors of float32."""
    return count + (-count & (PANEL - 1))


@inlined
def quantise(
    row: Pointer,
    n_features: int,
    row_scale: float,
    frame: Frame,
    singles: Pointer,
    words: Pointer,
    offset: int,
) -> tuple[float, float, float, float]:
    """Write a row to `words`, by way of `singles`.

    Returns the length that a byte's unit stands for, a lower bound on the row's squared length,
    an upper bound on its length before or after rounding, and one on the rounding's own length.
    """
    origin, width = pointer(frame.origin), in_panels(n_features)
    zero, scales, first = (
        splat(singles, 0),
        splat(origin, frame.scale),
        -(-n_features & (DOUBLES - 1)),
    )
    simd.store(at(singles, width - PANEL), zero)
    column = first
    while column < n_features:
        offsets = simd.multiply(row_offsets(row, row_scale, origin, column), scales)
        simd.store_singles(at(singles, column - first), offsets)
        column = rolled(column + DOUBLES)
    squares, largest, column = zero, splat(singles, _LEAST_STEP * LEVELS), 0
    while column < width:
        x = load(at(singles, column))
        squares, largest = add_cost(squares, x, True), simd.maximum(simd.absolute(x), largest)
        column = rolled(column + PANEL)
    square, step = simd.sum_lanes(squares) + 0.0, simd.max_lanes(largest) / LEVELS
    if not square < _MOST_SQUARE:
        return 0.0, _NO_BOUND, 0.0, 0.0
    squares, per_step, column = zero, splat(singles, 1 / step), 0
    while column < width:
        x = simd.multiply(load(at(singles, column)), per_step)
        whole = simd.nearest_whole(x)
        store_bytes(at(words, column >> 2), simd.add(whole, splat(singles, offset)))
        squares = add_cost(squares, simd.subtract(x, whole), True)
        column = rolled(column + PANEL)
    # The margins cover all rounding in float32, here and in the sum that makes a bound.
    relative = (width // PANEL + 64) * 2.0**-23
    error = step * math.sqrt(simd.sum_lanes(squares) + width * 1e-5) * 1.01
    return step, square * (1 - relative), math.sqrt(square) * (1 + relative) + error, error


def build_panels() -> Kernel:
    def panels(
        queue: Int64s, points: Table, room: Reals, order: Int32s, frame: Frame, found: Panels
    ) -> None:
        """Parts are whole panels. Spare lanes of the last must already be infinitely far."""
        n_features = points.shape[1]
        n_words = padded_width(n_features) >> 2
        singles = cast_like(own_tile(queue, room, enter_kernel(queue)), found.terms)
        words = cast_like(at(singles, in_panels(n_features)), order)
        while True:
            part, position, stop = take_part(queue)
            if part < 0:
                return
            while position < stop:
                point, lane = row_of(points, pointer(order)[position]), position & (PANEL - 1)
                terms = at(pointer(found.terms), (position - lane) * N_TERMS + lane)
                step, square, reach, error = quantise(
                    point, n_features, 1.0, frame, singles, words, 0
                )
                terms[STEP * PANEL], terms[SQUARE * PANEL] = step, square
                terms[REACH * PANEL], terms[ERROR * PANEL] = reach, error
                target = at(pointer(found.words), (position - lane) * (n_words + 1) + lane)
                word, total = 0, 0
                while word < n_words:
                    four, word = words[word] + 0, rolled(word + 1)
                    target[word * PANEL] = four
                    # Add the signed bytes as unsigned ones that are 128 too large.
                    four ^= 0x80808080
                    pairs = (four & 0xFF00FF) + (four >> 8 & 0xFF00FF)
                    total += (pairs & 0xFFFF) + (pairs >> 16) - 512
                target[0], position = -ROW_OFFSET * total, rolled(position + 1)

    return panels
