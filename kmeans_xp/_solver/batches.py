"""Random batches of a table's rows."""

from collections.abc import Iterator

import numpy as np

from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats, how_many
from kmeans_xp._solver.sampling import Sampler, piece_for, total_weight


class Draws:
    """Draws rows by weight, with replacement. Each then carries the table's mean weight."""

    def __init__(self, rows: Rows, random: np.random.Generator) -> None:
        self.rows, self._random = rows, random
        self.total_weight = total_weight(rows)
        self.mean_weight = self.total_weight / rows.n_rows

    def sample(self, count: int) -> Rows:
        """`count` rows, or the table itself if it has no more."""
        rows = self.rows
        return rows if count >= rows.n_rows else LocalRows.of_block(rows.plan, self._block(count))

    def batches(self, size: int) -> Iterator[Rows]:
        """Endless samples. Many are fetched at once, since that may take a pass over a file."""
        rows = self.rows
        while size >= rows.n_rows:
            yield rows
        affordable = how_many(
            rows.plan.budget, floats(int(rows.values_per_row), copies=4) + floats(32)
        )
        count = size * max(1, min(affordable, max(16 * size, rows.n_rows // 64)) // size)
        while True:
            block = self._block(count)
            for first in range(0, count, size):
                values, weights, *_ = block.cut(slice(first, first + size))
                yield LocalRows.of_block(rows.plan, Block(values, weights))

    def _block(self, count: int) -> Block:
        rows, device = self.rows, self.rows.plan.device
        sampler = Sampler(rows, piece_for(rows.n_rows, count))
        numbers = sampler.draw_by_weight(np.sort(self._random.random(count)))
        values = rows.take(self._random.permutation(numbers)).values
        weights = device.full(count, self.mean_weight, device.wide) if rows.weighted else None
        return Block(values, weights)
