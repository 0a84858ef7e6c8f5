"""The one Lloyd loop, for every metric, device and source of rows.

Lloyd, "Least squares quantization in PCM", 1982.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._kernels.portable.assignment import Centers
from kmeans_xp._kernels.portable.update import Momentum
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._solver.centers import CenterRule, Objective
from kmeans_xp._solver.partition import Partition
from kmeans_xp._solver.refill import refill_empty

Stop: TypeAlias = Literal["converged", "max_iter", "cycle"]
Observer: TypeAlias = Callable[[Partition], None]
"""Called for the start, and after each update."""
MomentumSchedule: TypeAlias = Callable[[int], Momentum | None]
"""The momentum of an update, given how many have been made since the start or the last refill."""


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
    start: Array | Partition,
    max_iter: int,
    tol: float,
    observe: Observer | None = None,
    momentum: MomentumSchedule | None = None,
) -> Run:
    """Assign and update, until no label changes or a step gains under `tol` of the inertia.

    `start` holds the first centres, or is a partition of these rows, which is then taken over.
    """
    if isinstance(start, Partition):
        partition = replace(start, n_changed=rows.n_rows)
    else:
        partition = Partition.around(rows, objective.metric, start, objective.assign)
    del start
    mover = _Mover(objective, momentum, partition)
    cycle = None if objective.descends else _CycleDetector(partition)
    inertia = partition.inertia() if tol else 0.0
    stop: Stop = "max_iter"
    n_iter, refilled = 0, False
    if observe:
        observe(partition)
    while stop == "max_iter" and n_iter < max_iter:
        n_iter += 1
        move = mover.next_move(partition)
        if move.is_any:
            partition = partition.reassigned(move.centers, mover.momentum)
        else:
            partition = replace(partition, n_changed=0)
        refilled = refilled or move.refills
        if observe:
            observe(partition)
        if partition.n_changed == 0:
            stop = "converged"
            # As in scikit-learn, the update that would move nothing is counted.
            if move.is_any and n_iter < max_iter:
                n_iter += 1
                if observe:
                    observe(partition)
        elif cycle and cycle.has_returned(partition, n_iter):
            stop = "cycle"
        elif tol:
            before, inertia = inertia, partition.inertia()
            if abs(before - inertia) < tol * inertia and not move.refills and not partition.n_empty:
                stop = "converged"
    return Run(partition, n_iter, stop, refilled)


class _Move(NamedTuple):
    centers: Centers
    is_any: bool
    """Whether any centre moves."""
    refills: bool
    """Whether an empty cluster gets a new centre."""


class _Mover:
    """Decides where the centres go next.

    Means come ready made from `update_centers`. Other rules, and refills, take more work.
    """

    def __init__(
        self, objective: Objective, schedule: MomentumSchedule | None, start: Partition
    ) -> None:
        self._rule: CenterRule = objective.new_rule()
        self._takes_means, self._schedule = objective.takes_means, schedule
        self._turn, self._targets = 0, start.points
        self.momentum: Momentum | None = None
        """For the next update."""

    def next_move(self, partition: Partition) -> _Move:
        plan, update = partition.rows.plan, partition.update
        if self._takes_means and not partition.n_empty:
            move = _Move(update.next_centers, update.status.n_moving > 0, refills=False)
        else:
            values = update.next_centers.values if self._takes_means else self._by_rule(partition)
            filled = refill_empty(partition, values, self._rule) if partition.n_empty else None
            centers = partition.at.moved_to(
                plan, partition.metric, values if filled is None else filled
            )
            move = _Move(centers, bool(plan.xp.any(centers.movement > 0)), filled is not None)
        # A refilled centre jumps, which is no trend to follow.
        self._turn = 0 if move.refills else self._turn + 1
        self.momentum = self._schedule(self._turn) if self._schedule else None
        return move

    def _by_rule(self, partition: Partition) -> Array:
        rows, earlier, targets = partition.rows, self._targets, self._rule(partition, None)
        self._targets = targets
        if self.momentum:
            targets = self.momentum.apply(targets, earlier, partition.points)
        values = rows.plan.device.put(targets, rows.dtype)
        if not partition.n_empty:
            return values
        return rows.plan.xp.where((partition.weights == 0)[:, None], partition.centers, values)


class _CycleDetector:
    """Brent's method: compare the centres with those from the last power of two."""

    def __init__(self, start: Partition) -> None:
        self._saved = self._previous = start.points

    def has_returned(self, partition: Partition, n_iter: int) -> bool:
        xp, points = partition.rows.plan.xp, partition.points
        stride = xp.max(xp.abs(points - self._previous))
        returned = bool(xp.max(xp.abs(points - self._saved)) <= 1e-4 * stride)
        self._previous = points
        if n_iter.bit_count() == 1:
            self._saved = points
        return returned
