"""What the screen keeps between passes, so that it can skip rows and groups of centres.

A row has an upper bound on the distance to its own centre, and a lower bound for each group
(Ding et al., "Yinyang k-means", 2015).
"""

from typing import NamedTuple

from kmeans_xp._kernels.numba import simd
from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Singles
from kmeans_xp._kernels.numba.compiler import Pointer, inlined
from kmeans_xp._kernels.numba.llvm import DOUBLES
from kmeans_xp._kernels.numba.recheck import stored_gap
from kmeans_xp._kernels.numba.scalars import at, lowest_bit, pointer, rolled
from kmeans_xp._kernels.numba.screen.byte_products import PANEL
from kmeans_xp._kernels.numba.screen.quantise import Frame
from kmeans_xp._kernels.numba.simd import less_bits, load, minimum, splat, store

# A set of groups is the bits of one integer.
MOST_GROUPS = 64


class ScreenBounds(NamedTuple):
    """Lengths are scaled by the frame. A bound is stored with the drift up to then folded in.

    So a row that is skipped needs no write.
    """

    frame: Frame
    order: Int32s
    """The clusters, group after group."""
    group_of: Int32s
    group_size: Int
    """A multiple of `PANEL`."""
    n_groups: Int
    upper: Doubles
    """For each row; empty if no other pass follows."""
    lower: Singles
    """For each row and group."""
    center_drift: Doubles
    """How far each centre has moved since the first pass."""
    group_drift: Doubles
    """The same for each group, counting its fastest centre in each step; `MOST_GROUPS` long."""


@inlined
def every_group(bounds: ScreenBounds) -> int:
    return (2 << (bounds.n_groups - 1)) - 1


@inlined
def fill_groups(cells: Pointer, n_groups: int, value: float) -> None:
    group = 0
    while group < n_groups:
        store(at(cells, group), splat(cells, value))
        group = rolled(group + PANEL)


@inlined
def open_groups(bounds: ScreenBounds, row: int, label: int) -> int:
    """The groups in which a centre may have come as near to the row as its own."""
    lower, drift = at(pointer(bounds.lower), row * bounds.n_groups), pointer(bounds.group_drift)
    upper = splat(drift, pointer(bounds.upper)[row] + pointer(bounds.center_drift)[label])
    shut, group = 0, 0
    while group < bounds.n_groups:
        stored = simd.load_doubles(at(lower, group), 0, bounds.n_groups - group)
        shut |= less_bits(upper, simd.subtract(stored, load(at(drift, group)))) << group
        group = rolled(group + DOUBLES)
    return every_group(bounds) & ~shut


@inlined
def set_upper(bounds: ScreenBounds, row: int, label: int, length: float) -> None:
    drift = pointer(bounds.center_drift)[label] if label >= 0 else 0.0
    pointer(bounds.upper)[row] = length * bounds.frame.scale - drift


@inlined
def set_lower(
    bounds: ScreenBounds, row: int, groups: int, former: int, unmeasured: Pointer, lost: Pointer
) -> None:
    """Renew the open `groups`, from the least costs of the `unmeasured` centres and those `lost`.

    `former` is the centre that the row has just left, or -1.
    """
    lower, drift = at(pointer(bounds.lower), row * bounds.n_groups), pointer(bounds.group_drift)
    if former >= 0:
        # It is now a rival, even if its group stayed shut.
        group = pointer(bounds.group_of)[former] + 0
        if groups >> group & 1 == 0:
            held = lower[group] - drift[group]
            unmeasured[group], groups = held * held, groups | 1 << group
    group = 0
    while group < bounds.n_groups:
        least = minimum(load(at(unmeasured, group)), load(at(lost, group)))
        # Tiny costs have lost digits to underflow.
        least = simd.maximum(simd.subtract(least, splat(lost, 1e-37)), splat(lost, 0))
        store(at(lost, group), simd.sqrt(least))
        group = rolled(group + PANEL)
    while groups:
        group, groups = lowest_bit(groups), groups & (groups - 1)
        lower[group] = stored_gap(lost[group] * (1 - 2.0**-21) + drift[group])
