"""Pairing heaps that share one pool of nodes. A heap is named by its root, or -1 if it is empty.

Fredman, Sedgewick, Sleator and Tarjan, "The pairing heap", 1986. Numba compiles this very code.
"""

from typing import NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import HostArray


class Heaps(NamedTuple):
    keys: HostArray
    child: HostArray
    sibling: HostArray
    previous: HostArray
    """The elder sibling, or else the parent."""


def new_heaps(n_nodes: int) -> Heaps:
    return Heaps(np.empty(n_nodes), *np.empty((3, n_nodes), np.int32))


def insert(heaps: Heaps, root: int, node: int, key: float) -> int:
    heaps.keys[node], heaps.child[node] = key, -1
    return meld(heaps, root, node)


def remove(heaps: Heaps, root: int, node: int) -> int:
    rest = meld_siblings(heaps, heaps.child[node])
    if node == root:
        return rest
    before, after = heaps.previous[node], heaps.sibling[node]
    if heaps.child[before] == node:
        heaps.child[before] = after
    else:
        heaps.sibling[before] = after
    if after >= 0:
        heaps.previous[after] = before
    return meld(heaps, root, rest)


def meld(heaps: Heaps, one: int, other: int) -> int:
    if one < 0 or other < 0:
        return other if one < 0 else one
    is_less = heaps.keys[other] < heaps.keys[one]
    root, below = (other if is_less else one), (one if is_less else other)
    eldest = heaps.child[root]
    if eldest >= 0:
        heaps.previous[eldest] = below
    heaps.child[root], heaps.sibling[below], heaps.previous[below] = below, eldest, root
    return root


def meld_siblings(heaps: Heaps, first: int) -> int:
    """First in pairs, then all the pairs from the last one back."""
    pairs = root = -1
    while first >= 0:
        second = heaps.sibling[first]
        following = heaps.sibling[second] if second >= 0 else second
        pair = meld(heaps, first, second)
        heaps.sibling[pair], pairs, first = pairs, pair, following
    while pairs >= 0:
        following = heaps.sibling[pairs]
        root, pairs = meld(heaps, root, pairs), following
    return root
