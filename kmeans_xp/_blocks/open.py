"""The one way in: a plan for a table, and its rows in blocks."""

from typing import TYPE_CHECKING, cast

from kmeans_xp._blocks.device import DeviceRows
from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._blocks.sparse import in_memory, usable_for, working_width
from kmeans_xp._io.inputs import is_dask
from kmeans_xp._io.sparse import SparseTable
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.auto_device import gpu_pays
from kmeans_xp._runtime.plan import TINY_WORK, Plan, make_plan, pass_work

if TYPE_CHECKING:
    from kmeans_xp._io.dask_table import DaskTable

# The portable path labels this much in a few milliseconds...
_SMALL_WORK = 2**22
# ...and this much in well under a second, which a request of so few rows prefers to a compiler.
_FEW_ROWS, _FEW_ROWS_WORK = 1024, 2**30


def plan_for(
    table: Table, n_points: int, device: str | None = None, n_calls: int = 1, n_passes: int = 1
) -> Plan:
    """The plan for a call that measures the table's rows against `n_points` points.

    In a stream, `n_calls` counts the like calls so far, which together may be worth a kernel.
    """
    work = pass_work(table.shape[0], working_width(table), n_points)
    work = max(work, min(n_calls * work, TINY_WORK))
    plan = make_plan(table.home, work, _device_for(table, n_points, device, n_passes))
    return _beside_reader(plan, table)


def plan_for_labels(table: Table, n_clusters: int, device: str | None = None) -> Plan:
    """The plan for `predict`. A small request never waits for a compiler."""
    work = pass_work(table.shape[0], working_width(table), n_clusters)
    is_small = work < (_FEW_ROWS_WORK if table.shape[0] <= _FEW_ROWS else _SMALL_WORK)
    device = _device_for(table, n_clusters, device, 1)
    return _beside_reader(make_plan(table.home, work, device, may_compile=not is_small), table)


def _beside_reader(plan: Plan, table: Table) -> Plan:
    left = table.budget_left(plan.budget)
    return plan.changed(budget=left) if left < plan.budget and plan.device.on_host else plan


def _device_for(table: Table, n_points: int, asked: str | None, n_passes: int) -> str | None:
    asked = usable_for(table, asked)
    if asked == "auto" and table.home.on_host and gpu_pays(*table.shape, n_points, n_passes):
        return "cuda"
    return asked


def open_rows(
    plan: Plan, table: Table, options: BlockOptions, weights: Array | None = None
) -> Rows:
    if isinstance(table, SparseTable):
        table = in_memory(plan, table, options)
    if is_dask(getattr(table, "values", None)):
        from kmeans_xp._blocks.dask_rows import DaskRows

        return DaskRows(plan, cast("DaskTable", table), options, weights)
    if weights is not None and is_dask(weights):
        weights = weights.compute()
    return (LocalRows if plan.device.on_host else DeviceRows)(plan, table, options, weights)
