"""The twins of `portable.assignment`."""

from typing import Any

import triton.language as tl

from kmeans_xp._kernels.portable.assignment import Assignment, Centers, Changes
from kmeans_xp._kernels.triton.launch import empty, jit, zeros
from kmeans_xp._kernels.triton.screen import Screen, bytes_per_row, label_directly
from kmeans_xp._kernels.triton.sums import Sums
from kmeans_xp._kernels.triton.tiles import listing, reserve, whole_tiles
from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import batches, how_many
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Up to this many cells in the centres, and differences in all, float64 alone takes less time than
# launching a screen.
_FEW_CENTER_CELLS, _FEW_DIFFERENCES = 2048, 2**22
# The screen's bound on rounding needs rows far shorter than 2^22.
_MOST_SCREENED_FEATURES = 2**20


def nearest(plan: Plan, values: Array, metric: Metric, centers: Array) -> Array:
    labels = empty(plan, values.shape[0], plan.xp.int32)
    _label_afresh(plan, values, metric, cuda.contiguous(centers), labels)
    return labels


def assign_rows(
    plan: Plan,
    block: Block,
    metric: Metric,
    centers: Centers,
    anchors: Array,
    before: Assignment | None,
) -> tuple[Assignment, Changes]:
    values, anchors = cuda.contiguous(centers.values), cuda.contiguous(anchors)
    step = None if before is None else before.bounds
    if before is None or step is None or not step.serves(plan, block, before.labels):
        step = _Step(plan, block, metric, values, None if before is None else before.labels)
    changes = step.run(plan, values, cuda.contiguous(centers.movement), anchors)
    if step.is_kept:
        return Assignment(step.labels, step), changes
    # The step's labels are padded, which would outweigh those of a short block.
    labels = empty(plan, step.labels.shape, plan.xp.int32)
    cuda.copy(step.labels, labels)
    return Assignment(labels), changes


class _Step:
    """The buffers and launches of a block's assignment, which are kept if there is room."""

    def __init__(
        self, plan: Plan, block: Block, metric: Metric, centers: Array, counted: Array | None
    ) -> None:
        """`counted` holds the labels that the sums know of. It is left as it is."""
        xp, (n_rows, n_features) = plan.xp, block.values.shape
        self._values, self._metric, self._is_new = block.values, metric, counted is None
        labels, padded_counted = (whole_tiles(plan, n_rows, xp.int32) for _ in range(2))
        self.labels, self._counted = labels[:n_rows], padded_counted[:n_rows]
        old_labels = empty(plan, n_rows, xp.int32)
        if counted is not None:
            cuda.copy(cuda.contiguous(counted), self._counted)
        self.is_kept = _has_room(plan, block)
        self._screen = None
        if self.is_kept and _has_screen(metric, n_features):
            self._screen = Screen(plan, block.values, metric, centers, labels, reused=True)
        moved = self._screen.listed if self._screen else empty(plan, n_rows, xp.int32)
        self._sums = Sums(plan, block, metric, centers.shape[0], self.labels, moved, old_labels)
        lists = moved, old_labels, self._sums.n_moved
        self._list_moved = listing(plan, _list_moved, n_rows, labels, padded_counted, *lists)

    def serves(self, plan: Plan, block: Block, labels: Array) -> bool:
        """Whether there is still room, and the launches still point to these rows and labels."""
        return block.values is self._values and labels is self.labels and _has_room(plan, block)

    def run(self, plan: Plan, centers: Array, movement: Array, anchors: Array) -> Changes:
        stats = self._sums.new_table(plan)
        if self._screen:
            self._screen.label(centers, movement)
        else:
            _label_afresh(plan, self._values, self._metric, centers, self.labels)
        if self._is_new:
            self._is_new = False
            cuda.copy(self.labels, self._counted)
            return self._sums.of_all_rows(anchors, stats)
        self._sums.clear()
        self._list_moved()
        return self._sums.of_moved_rows(anchors, stats)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy, as Dask makes, starts afresh from the labels.


def _has_room(plan: Plan, block: Block) -> bool:
    n_rows, n_features = block.values.shape
    held = max(block.table_rows, n_rows) * (8 + bytes_per_row(n_features))
    return bool(held <= max(plan.copy_room, plan.budget // 8))


def _has_screen(metric: Metric, n_features: int) -> bool:
    return metric.squared and n_features <= _MOST_SCREENED_FEATURES


def _label_afresh(plan: Plan, values: Array, metric: Metric, centers: Array, labels: Array) -> None:
    """With no bounds, and with halves that are made for as many rows at a time as fit."""
    (n_rows, n_features), n_clusters = values.shape, centers.shape[0]
    n_cells = n_clusters * n_features
    if n_cells <= _FEW_CENTER_CELLS and n_rows * n_cells <= _FEW_DIFFERENCES:
        label_directly(plan, values, metric, centers, labels, screened=False)
    elif not _has_screen(metric, n_features):
        label_directly(plan, values, metric, centers, labels, screened=not metric.squared)
    else:
        still = zeros(plan, n_clusters, plan.xp.float64)
        for rows in batches(n_rows, how_many(plan.budget // 4, bytes_per_row(n_features))):
            screen = Screen(plan, values[rows, :], metric, centers, labels[rows], reused=False)
            screen.label(centers, still)
            del screen  # Before the next one's halves are allocated.


@jit
def _list_moved(
    n_rows: tl.tensor,
    labels: tl.tensor,
    counted: tl.tensor,
    moved: tl.tensor,
    old_labels: tl.tensor,
    n_moved: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    """List the rows whose label differs from `counted`, and bring that up to date."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    new, old = tl.load(labels + rows), tl.load(counted + rows)
    wanted = (rows < n_rows) & (new != old)
    places = reserve(n_moved, wanted)
    tl.store(moved + places, rows, mask=wanted)
    tl.store(old_labels + places, old, mask=wanted)
    tl.store(counted + rows, new, mask=wanted)
