"""The one Lloyd loop, for every metric, device and source of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._solver.centers import Objective, Update
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import farthest_rows

Stop: TypeAlias = Literal["converged", "max_iter", "cycle"]
Observer: TypeAlias = Callable[[Partition], None]
"""Called for the start, and after each update."""


@dataclass(frozen=True)
class Run:
    partition: Partition
    n_iter: int
    stop: Stop
    refilled: bool
    """Whether an empty cluster was given a new centre on the way."""


def lloyd(
    rows: Rows,
    objective: Objective,
    centers: Array,
    max_iter: int,
    tol: float,
    observe: Observer | None = None,
    update: Update | None = None,
) -> Run:
    """Assign and update, until no label changes or a step gains under `tol` of the inertia."""
    partition = Partition(rows, objective.metric, centers)
    update = update or objective.new_update()
    cycle = None if objective.descends else _CycleDetector(partition)
    inertia = partition.inertia() if tol else 0.0
    stop: Stop = "max_iter"
    n_iter, refilled = 0, False
    if observe:
        observe(partition)
    while stop == "max_iter" and n_iter < max_iter:
        n_iter += 1
        centers, filled = _next_centers(partition, update)
        moved = partition.move(centers)
        refilled = refilled or filled
        if observe:
            observe(partition)
        if not moved:
            stop = "converged"
        elif partition.n_changed == 0:
            stop = "converged"
            # As in scikit-learn, the update that would move nothing is counted.
            if n_iter < max_iter:
                n_iter += 1
                if observe:
                    observe(partition)
        elif cycle and cycle.has_returned(n_iter):
            stop = "cycle"
        elif tol:
            before, inertia = inertia, partition.inertia()
            if abs(before - inertia) < tol * inertia and not filled and not partition.n_empty:
                stop = "converged"
    return Run(partition, n_iter, stop, refilled)


def _next_centers(partition: Partition, update: Update) -> tuple[Array, bool]:
    """The updated centres, and whether any empty cluster was refilled."""
    rows = partition.rows
    xp, device = rows.plan.xp, rows.plan.device
    centers = device.put(update(partition, None), rows.dtype)
    if not partition.n_empty:
        return centers, False
    empty = partition.weights == 0
    centers = xp.where(empty[:, None], partition.centers, centers)
    numbers = farthest_rows(partition, centers, partition.n_empty)
    if not len(numbers):
        return centers, False
    donated = rows.take(numbers)
    rest = update(partition, (donated, rows.pick(partition.labels, numbers)))
    centers = xp.where(empty[:, None], centers, device.put(rest, rows.dtype))
    turn = xp.cumulative_sum(xp.astype(empty, device.index)) - 1
    filling = xp.take(partition.metric.embed(xp, donated.values), turn % len(numbers), axis=0)
    return xp.where((empty & (turn < len(numbers)))[:, None], filling, centers), True


class _CycleDetector:
    """Brent's method: compare the centres with those from the last power of two."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._saved = self._previous = partition.points

    def has_returned(self, n_iter: int) -> bool:
        xp, points = self._partition.rows.plan.xp, self._partition.points
        stride = xp.max(xp.abs(points - self._previous))
        returned = bool(xp.max(xp.abs(points - self._saved)) <= 1e-4 * stride)
        self._previous = points
        if n_iter.bit_count() == 1:
            self._saved = points
        return returned
