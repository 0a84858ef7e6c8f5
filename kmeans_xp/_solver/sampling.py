"""Draws row numbers in proportion to a mass per row.

First a piece of `PIECE` rows is drawn, then a row of it, so that only the sums of pieces and the
pieces that are hit reach the host. There, in float64, no running sum saturates.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from kmeans_xp._backend.arrays import Array, HostArray, to_host
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.plan import Plan
from kmeans_xp._backend.primitives.distances import PIECE, piece_sums
from kmeans_xp._data.rows import Kept, Rows


class Sampler:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        spans = pairwise(rows.edges)
        self._edges = np.concatenate([*(np.arange(a, b, PIECE) for a, b in spans), [rows.n_rows]])

    def draw(
        self, piece_masses: HostArray, masses_of: Callable[[HostArray], Array], uniforms: HostArray
    ) -> HostArray:
        """A row number for each of `uniforms`. `masses_of` gives the masses of numbered rows."""
        running = np.cumsum(piece_masses, dtype=np.float64)
        targets = np.minimum(uniforms * running[-1], np.nextafter(running[-1], 0))
        pieces = np.minimum(np.searchsorted(running, targets, side="right"), len(running) - 1)
        masses = piece_masses[pieces]
        within = (targets - running[pieces] + masses) / np.where(masses > 0, masses, 1)
        # The pieces are fetched in batches, to bound the memory that they take.
        batch = max(16, self._rows.plan.budget // (256 * PIECE))
        return np.concatenate(
            [
                self._within_pieces(
                    pieces[first : first + batch], within[first : first + batch], masses_of
                )
                for first in range(0, len(pieces), batch)
            ]
        )

    def _within_pieces(
        self, pieces: HostArray, within: HostArray, masses_of: Callable[[HostArray], Array]
    ) -> HostArray:
        is_new = np.concatenate([[True], pieces[1:] != pieces[:-1]])
        hit, which = pieces[is_new], np.cumsum(is_new) - 1
        starts, stops = self._edges[hit, None], self._edges[hit + 1, None]
        numbers = starts + np.arange(PIECE)
        fetched = to_host(masses_of(np.minimum(numbers, stops - 1).ravel()))
        masses = np.where(numbers < stops, fetched.reshape(numbers.shape), 0)
        running = np.cumsum(masses, axis=1, dtype=np.float64)
        # Piece i is stretched over [i, i + 1], so that one search serves them all.
        running /= np.where(running[:, -1:] > 0, running[:, -1:], 1)
        running += np.arange(len(hit))[:, None]
        targets = which + np.clip(within, 0, 1 - 1e-9)
        found = np.searchsorted(running.ravel(), targets, side="right") - which * PIECE
        return np.asarray(np.minimum(starts[which, 0] + found, stops[which, 0] - 1))

    def draw_kept(self, masses: Kept, sums: list[Array], uniforms: HostArray) -> HostArray:
        """`draw`, for masses kept beside the blocks; `sums` holds each block's `piece_sums`."""
        piece_masses = np.concatenate([to_host(block_sums) for block_sums in sums])
        return self.draw(piece_masses, lambda numbers: self._rows.pick(masses, numbers), uniforms)

    def draw_by_weight(self, uniforms: HostArray) -> HostArray:
        rows = self._rows
        if not rows.weighted:
            return np.minimum((uniforms * rows.n_rows).astype(np.int64), rows.n_rows - 1)
        return self.draw_kept(*rows.update(partial(_weights, np.empty(0))), uniforms)


def distinct_rows(rows: Rows, count: int, random: np.random.Generator) -> HostArray:
    """Row numbers drawn by weight without replacement, for as long as weighted rows remain."""
    if not rows.weighted:
        return random.choice(rows.n_rows, count, replace=False)
    sampler, chosen = Sampler(rows), np.empty(0, np.int64)
    while len(chosen) < count:
        masses, sums = rows.update(partial(_weights, np.sort(chosen)))
        if not any(to_host(block_sums).any() for block_sums in sums):
            return np.resize(chosen, count)
        drawn = sampler.draw_kept(masses, sums, random.random(count - len(chosen)))
        chosen = np.concatenate([chosen, drawn[np.sort(np.unique(drawn, return_index=True)[1])]])
    return chosen


def _weights(taken: HostArray, plan: Plan, block: Block) -> tuple[Array, Array]:
    """The block's weights, less those of the sorted rows `taken`, and their sums by piece."""
    xp = plan.xp
    masses: Array = block.weights
    if len(taken):
        numbers, gone = plan.place.arange(masses.shape[0]) + block.start, plan.place.put(taken)
        next_gone = xp.take(gone, xp.searchsorted(gone, numbers) % len(taken))
        masses = xp.where(next_gone == numbers, 0.0, masses)
    return masses, piece_sums(plan, masses)
