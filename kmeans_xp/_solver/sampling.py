"""Draws row numbers in proportion to a mass per row.

First a piece of the table is drawn, then a row of it, so that only the sums of pieces and the
pieces that are hit reach the host. There, in float64, no running sum saturates.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.distances import PIECE, piece_sums
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, floats, how_many
from kmeans_xp._runtime.plan import Plan

_BELOW_ONE = 1 - 2.0**-50
_PATTERN = 2**14


class Sampler:
    def __init__(self, rows: Rows, piece: int = PIECE) -> None:
        self._rows, self.piece = rows, piece

    @cached_property
    def _edges(self) -> HostArray:
        starts = (np.arange(a, b, self.piece) for a, b in pairwise(self._rows.edges))
        return np.concatenate([*starts, [self._rows.n_rows]])

    def draw(
        self, piece_masses: HostArray, masses_of: Callable[[HostArray], Array], uniforms: HostArray
    ) -> HostArray:
        """A row number for each of `uniforms`. `masses_of` gives the masses of numbered rows.

        Some mass must be positive.
        """
        running = piece_masses.cumsum(dtype=np.float64)
        targets = uniforms * (running[-1] * _BELOW_ONE)
        pieces = running[:-1].searchsorted(targets, side="right")
        within = 1 - (running[pieces] - targets) / piece_masses[pieces]
        # The pieces are fetched in batches, to bound the memory that they take.
        each = floats(self.piece, copies=32)
        parts = batches(len(pieces), how_many(self._rows.plan.budget, each))
        return np.concatenate([self._within(pieces[p], within[p], masses_of) for p in parts])

    def _within(
        self, pieces: HostArray, shares: HostArray, masses_of: Callable[[HostArray], Array]
    ) -> HostArray:
        """The row of each piece at which its running mass passes the given share."""
        starts, lasts = self._edges[pieces], self._edges[pieces + 1] - 1
        numbers = starts[:, None] + np.arange(self.piece)
        masses = to_host(masses_of(np.minimum(numbers, lasts[:, None]).ravel()))
        masses = masses.reshape(numbers.shape) * (numbers <= lasts[:, None])
        running = masses.cumsum(axis=1, dtype=np.float64)
        targets = running[:, -1] * np.maximum(shares * _BELOW_ONE, 0)
        return np.asarray(starts + (running > targets[:, None]).argmax(axis=1))

    def draw_kept(
        self, masses: PerBlock[Array], sums: list[Array], uniforms: HostArray
    ) -> HostArray:
        """`draw`, for masses kept beside the blocks; `sums` holds each block's `piece_sums`."""
        piece_masses = np.concatenate([to_host(block_sums) for block_sums in sums])
        return self.draw(piece_masses, lambda numbers: self._rows.pick(masses, numbers), uniforms)

    def draw_by_weight(self, uniforms: HostArray) -> HostArray:
        rows = self._rows
        if not rows.weighted:
            return np.minimum((uniforms * rows.n_rows).astype(np.int64), rows.n_rows - 1)
        return self.draw_kept(*rows.update(partial(_weights, np.empty(0), self.piece)), uniforms)


def first_past(running: HostArray, uniforms: HostArray) -> HostArray:
    """Draws by mass, given the masses' running sum. No item without mass is drawn."""
    targets = uniforms * (running[-1] * _BELOW_ONE)
    return np.asarray(running[:-1].searchsorted(targets, side="right"))


def piece_for(n_rows: int, n_draws: int) -> int:
    """The length of piece at which a draw reads the fewest numbers."""
    return min(max(8, math.isqrt(n_rows // n_draws)), PIECE)


def total_weight(rows: Rows) -> float:
    return sum(rows.map(_weight_of)) if rows.weighted else rows.n_rows


def _weight_of(plan: Plan, block: Block) -> float:
    return float(plan.xp.sum(block.weights))


def distinct_rows(rows: Rows, count: int, random: np.random.Generator) -> HostArray:
    """Row numbers drawn by weight without replacement, for as long as weighted rows remain."""
    if not rows.weighted:
        return random.choice(rows.n_rows, count, replace=False)
    sampler, chosen = Sampler(rows), np.empty(0, np.int64)
    while len(chosen) < count:
        masses, sums = rows.update(partial(_weights, np.sort(chosen), sampler.piece))
        if not any(to_host(block_sums).any() for block_sums in sums):
            return np.resize(chosen, count)
        drawn = sampler.draw_kept(masses, sums, random.random(count - len(chosen)))
        chosen = np.concatenate([chosen, drawn[np.sort(np.unique(drawn, return_index=True)[1])]])
    return chosen


def _weights(taken: HostArray, piece: int, plan: Plan, block: Block) -> tuple[Array, Array]:
    """The block's weights, less those of the sorted rows `taken`, and their sums by piece."""
    xp = plan.xp
    masses: Array = block.weights
    if len(taken):
        numbers, gone = plan.device.arange(masses.shape[0]) + block.start, plan.device.put(taken)
        next_gone = xp.take(gone, xp.searchsorted(gone, numbers) % len(taken))
        masses = xp.where(next_gone == numbers, 0.0, masses)
    return masses, piece_sums(plan, masses, piece)


def stratified(count: int, random: np.random.Generator) -> HostArray:
    """A number from each of `count` equal parts of [0, 1), so that draws spread along the table."""
    return (np.arange(count) + random.random(count)) / count


def spread_rows(n_rows: int, count: int, random: np.random.Generator) -> HostArray:
    """`count` row numbers or a few more, spread evenly along the table at random.

    One pattern is laid over each stretch of the table, at a shift of its own, because drawing a
    million numbers one by one takes longer than a GPU needs for twenty Lloyd steps.
    """
    n_stretches = -(-count // _PATTERN)
    length, per_stretch = n_rows // n_stretches, -(-count // n_stretches)
    leeway = 0 if n_stretches == 1 else length // per_stretch // 2
    pattern = (stratified(per_stretch, random) * (length - leeway)).astype(np.int64)
    starts = np.arange(n_stretches) * n_rows // n_stretches
    starts += random.integers(leeway + 1, size=n_stretches)
    return np.ravel(starts[:, None] + pattern)
