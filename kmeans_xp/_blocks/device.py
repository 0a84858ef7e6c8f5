"""Rows for a device with memory of its own, which may hold only some of them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from kmeans_xp._blocks.local import MOST_BLOCK_ROWS, LocalRows
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import PerBlock
from kmeans_xp._io.ahead import read_ahead
from kmeans_xp._io.table import ArrayTable, Table
from kmeans_xp._runtime import devices
from kmeans_xp._runtime.arrays import HOST, Array, ArrayDevice, HostArray, is_array, to_host
from kmeans_xp._runtime.cuda import Uploader
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.threads import Workers
from kmeans_xp.exceptions import PerformanceWarning, warn_caller

R = TypeVar("R")

# What a fit keeps per row, at most: a few labels and costs, old and new.
_STATE_BYTES = 32
_MOST_GPU_ROWS = 2**26
_MOST_HALVINGS = 10


@dataclass(frozen=True)
class _Parked:
    """A kept array that waits on the host between passes."""

    array: HostArray


class DeviceRows(LocalRows):
    """The first blocks stay on the device, and the rest arrive afresh in every pass.

    The budget alone cuts the blocks. Free memory decides only what stays, so it cannot change a
    result. A task that runs out of memory is run again, and so must not overwrite its shares.
    """

    def __init__(
        self, plan: Plan, table: Table, options: BlockOptions, weights: Array | None = None
    ) -> None:
        if isinstance(table, ArrayTable) and table.is_view and table.home.shares_gpu(plan.device):
            table = ArrayTable(plan.device.put(table.values), table.name)
        if weights is not None and ArrayDevice.of(weights).shares_gpu(plan.device):
            weights = plan.device.put(weights)
        super().__init__(plan, table, options, weights)
        self._edges_are_final, self._parks, self._n_halvings, self._n_resident = False, False, 0, 0
        if options.many_passes:
            self._share_out_memory()

    def _share_out_memory(self) -> None:
        """Per-row state comes first, then the blocks, and then the kernels' copy of them."""
        plan, room = self.plan, self.plan.budget // 2
        if plan.fills_device and (memory := devices.device_memory(plan.device)):
            room = memory.free - min(plan.budget, memory.free // 2) - self.n_rows * _STATE_BYTES
            self._parks = room < 0 and not self._views
        row_bytes = self._row_bytes + 8 * self.weighted
        self._n_resident = max(room, 0) // row_bytes
        room -= 0 if self._views else self.n_rows * row_bytes
        self.plan = plan.changed(copy_room=max(room, 0))

    @property
    def edges(self) -> list[int]:
        """Blocks can be cut smaller until someone has seen where they end."""
        self._edges_are_final = True
        return self._edges

    @edges.setter
    def edges(self, edges: list[int]) -> None:
        self._edges = edges

    def _block_rows(self) -> int:
        most = min(max(self.plan.budget // (4 * _STATE_BYTES), MOST_BLOCK_ROWS), _MOST_GPU_ROWS)
        return most if self._views else min(max(1, self.plan.block_bytes // self._row_bytes), most)

    def _stays(self, stop: int) -> bool:
        return self._views or stop <= self._n_resident

    def _read(self, spans: list[tuple[int, int]]) -> Iterator[Array]:
        """Another thread reads and uploads one block ahead."""
        table, unread = self._table, self._table.read_spans(spans)
        if table.home == self.plan.device or table.home.shares_gpu(self.plan.device):
            yield from unread
            return

        def fetch(fill: Callable[[HostArray], Array]) -> Array:
            with table.home.active():
                rows = to_host(next(unread))
            return fill(rows)

        with closing(Workers(self.plan.copy_threads)) as copiers:
            reserve = Uploader(self.plan.device, copiers).reserve
            shapes = ((stop - start, self.n_features) for start, stop in spans)
            yield from read_ahead(partial(fetch, reserve(shape, table.dtype)) for shape in shapes)

    def _run(self, task: Callable[..., R], kept: tuple[PerBlock[Any], ...]) -> Iterator[R]:
        n_done = 0
        while n_done < len(self._edges) - 1:
            try:
                for result in self._run_from(n_done, task, kept):
                    n_done += 1
                    yield result
            except Exception as error:
                if not (devices.is_out_of_memory(error) and self._make_room(n_done)):
                    raise

    def _run_from(
        self, first: int, task: Callable[..., R], kept: tuple[PerBlock[Any], ...]
    ) -> Iterator[R]:
        for number, block in enumerate(self._blocks(self._edges[first:]), first):
            yield task(self.plan, block, *(self._unpark(shares[number]) for shares in kept))

    def _make_room(self, n_done: int) -> bool:
        """Give up the kernels' copy and some resident blocks, or else work in smaller blocks."""
        had_copy = self.plan.kernels is not None and self.plan.copy_room > 0
        self.plan = self.plan.changed(copy_room=0)
        if had_copy:
            remedy = "fewer blocks stay on it in half precision"
        elif self._held and not self._views:
            self._n_resident = sorted(self._held)[len(self._held) // 2]
            self._held = {start: b for start, b in self._held.items() if start < self._n_resident}
            remedy = "fewer blocks stay on it"
        elif self._n_halvings < _MOST_HALVINGS:
            self._n_halvings, self._n_resident, self._parks = self._n_halvings + 1, 0, True
            self.plan = self.plan.changed(budget=self.plan.budget // 2)
            if not self._edges_are_final:
                self._halve_blocks(n_done)
            remedy = "the work goes on in smaller blocks"
        else:
            return False
        message = f"{self.plan.device.name} ran out of memory, so {remedy}."
        warn_caller(message, PerformanceWarning)
        return True

    def _halve_blocks(self, first: int) -> None:
        middles = ((start + stop) // 2 for start, stop in pairwise(self._edges[first:]))
        self._edges, self._held = sorted({*self._edges, *middles}), {}

    def _results(
        self, task: Callable[..., tuple[Any, R]], kept: tuple[PerBlock[Any], ...], shares: list[Any]
    ) -> Iterator[R]:
        for share, result in self._run(task, kept):
            shares.append(self._park(share))
            yield result
        self._edges_are_final = True

    def derive(self, task: Callable[..., Any], *kept: PerBlock[Any]) -> PerBlock[Any]:
        by_block = zip(*kept, strict=True)
        return [self._park(task(self.plan, *self._unpark(shares))) for shares in by_block]

    def join(self, kept: PerBlock[Any]) -> Array:
        return super().join(share.array if isinstance(share, _Parked) else share for share in kept)

    def split(self, per_row: Array) -> PerBlock[Any]:
        put = self.plan.device.put
        return [self._park(put(per_row[start:stop])) for start, stop in pairwise(self.edges)]

    def _pick_from(self, share: Array, indices: HostArray) -> Array:
        if isinstance(share, _Parked):
            return self.plan.device.put(HOST.take_rows(share.array, indices))
        return super()._pick_from(share, indices)

    def _park(self, share: Any) -> Any:
        def park(item: Any) -> Any:
            is_here = is_array(item) and ArrayDevice.of(item) == self.plan.device
            return _Parked(to_host(item)) if is_here else item

        return _map_items(park, share) if self._parks else share

    def _unpark(self, share: Any) -> Any:
        def unpark(item: Any) -> Any:
            return self.plan.device.put(item.array) if isinstance(item, _Parked) else item

        return _map_items(unpark, share) if self._parks else share


def _map_items(change: Callable[[Any], Any], share: Any) -> Any:
    """Apply `change` to everything inside nested tuples, named or not."""
    if not isinstance(share, tuple):
        return change(share)
    return getattr(share, "_make", tuple)(_map_items(change, item) for item in share)
