"""Sparse rows as kernels take them, and the twin of `survey_rows`."""

from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.numba.arguments import Doubles, Int, Int32s, Int64s, Reals
from kmeans_xp._kernels.numba.compiler import Kernel, compiled, inlined
from kmeans_xp._kernels.numba.launch import part_length, run_parts, take_part
from kmeans_xp._kernels.numba.scalars import at, pointer
from kmeans_xp._kernels.numba.spin_pool import enter_kernel
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

# A stored value leads to a random place in memory, which costs as much as this many multiply-adds.
VALUE_WORK = 64
# That place is fetched this many values ahead, which is about the wait for main memory.
LEAD = 48


class Compressed(NamedTuple):
    data: Reals
    columns: Int32s
    starts: Int64s
    squares: Doubles
    unit: Int
    """Whether rows count at length 1."""


def compressed(values: SparseValues, unit: bool = False) -> Compressed:
    return Compressed(values.data, values.columns, values.starts, values.squares, int(unit))


def rows_per_part(n_rows: int, row_work: int) -> int:
    return part_length(n_rows, max(128, 2**20 // row_work))


@inlined
def row_scale(rows: Compressed, row: int) -> float:
    square: float = rows.squares[row]
    return float(1 / np.sqrt(square)) if rows.unit and square > 0 else 1.0


def survey_rows(plan: Plan, values: SparseValues) -> bool:
    n_rows, row_work = values.shape[0], VALUE_WORK * values.values_per_row
    last_rows, repeats = np.zeros(plan.n_threads * values.n_features, "i8"), np.zeros(1, "i8")
    kernel, part_rows = compiled(_build_survey, values.dtype), rows_per_part(n_rows, row_work)
    arguments = compressed(values), values.n_features, last_rows, repeats
    run_parts(plan, kernel, n_rows, part_rows, row_work, *arguments)
    return bool(repeats[0])


def _build_survey() -> Kernel:
    def survey(
        queue: Int64s, rows: Compressed, n_features: Int, last_rows: Int64s, repeats: Int64s
    ) -> None:
        seen = at(pointer(last_rows), enter_kernel(queue) * n_features)
        data, columns = pointer(rows.data), pointer(rows.columns)
        while True:
            part, start, stop = take_part(queue)
            if part < 0:
                return
            for row in range(start, stop):
                square, previous, rises = 0.0, -1, True
                for place in range(rows.starts[row], rows.starts[row + 1]):
                    square += np.float64(data[place]) * data[place]
                    rises, previous = rises & (columns[place] > previous), columns[place]
                pointer(rows.squares)[row] = square
                for place in range(rows.starts[row], 0 if rises else rows.starts[row + 1]):
                    if seen[columns[place]] == row + 1:
                        pointer(repeats)[0] = 1
                    seen[columns[place]] = row + 1

    return survey
