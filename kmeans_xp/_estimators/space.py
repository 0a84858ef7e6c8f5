"""Measures new rows against a model's centres."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from kmeans_xp._blocks.checks import check_weights, safe_range
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions, Scaling
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._estimators.names import Names, check_columns
from kmeans_xp._io.inputs import as_table
from kmeans_xp._kernels.portable.assignment import UnmeasurableError, check_and_label
from kmeans_xp._kernels.portable.distances import distances
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array, ArrayDevice
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan, usable_device


@dataclass(frozen=True)
class Space:
    """All that a model knows about distance, apart from its centres."""

    metric: Metric
    scaling: Scaling | None
    names: Names
    device: str | None
    owner: str
    """What error messages call the model."""

    def predict(self, X: Any, centers: Array, return_distance: bool = False) -> Any:
        metric = self.metric
        with self.open(X, centers, tasks_check=True) as (rows, points):
            label = _labeller(metric, points)

            def measure(plan: Plan, block: Block, labels: Array) -> Array:
                costs = own_costs(plan, block.values, metric, points, labels)
                return plan.device.put(metric.distance(plan.xp, costs), points.dtype)

            if not return_distance:
                return rows.collect(label)
            kept = rows.keep(label)
            return rows.join(kept), rows.collect(measure, kept)

    def transform(self, X: Any, centers: Array) -> Array:
        metric = self.metric
        with self.open(X, centers) as (rows, points):
            return rows.collect(lambda plan, block: distances(plan, block.values, metric, points))

    def inertia(self, X: Any, centers: Array, sample_weight: Any = None) -> float:
        metric = self.metric
        with self.open(X, centers, sample_weight, tasks_check=True) as (rows, points):
            label = _labeller(metric, points)

            def of_block(plan: Plan, block: Block) -> float:
                costs = own_costs(plan, block.values, metric, points, label(plan, block))
                return float(plan.xp.sum(costs if block.weights is None else costs * block.weights))

            return float(metric.objective(sum(rows.map(of_block))))

    def to_points(self, plan: Plan, centers: Array, dtype: Any) -> Array:
        """Centres in the table's units, as the primitives take them."""
        scaling = self.scaling
        return plan.device.put(centers, dtype) if scaling is None else scaling.apply(plan, centers)

    def to_centers(self, plan: Plan, points: Array, dtype: str) -> Array:
        """The reverse of `to_points`, as a result for the user."""
        centers = points if self.scaling is None else self.scaling.undo(plan, points)
        return plan.home.put(centers, getattr(plan.home.xp, dtype))

    @contextmanager
    def open(
        self,
        X: Any,
        centers: Array,
        weights: Any = None,
        many_passes: bool = False,
        n_calls: int = 1,
        tasks_check: bool = False,
    ) -> Iterator[tuple[Rows, Array]]:
        """The checked rows of `X` in this space, and `centers` as the primitives take them."""
        table = as_table(X)
        check_columns(table, self.names, centers.shape[1], self.owner)
        weights = check_weights(weights, table.shape[0])
        with plan_for(table, centers.shape[0], usable_device(self.device), n_calls=n_calls) as plan:
            single = table.dtype == ArrayDevice.of(centers).float_name(centers) == "float32"
            dtype = "float32" if single and self.scaling is None else plan.device.wide_name
            block_options = BlockOptions(dtype, self.scaling, self.metric.unit, many_passes)
            trusting = replace(block_options, tasks_check=tasks_check and not self.metric.unit)
            rows = open_rows(plan, table, trusting, weights)
            try:
                yield rows, self.to_points(plan, centers, rows.dtype)
                return
            except UnmeasurableError:
                pass
            # Read the table again, with the checks that name the bad cell.
            open_rows(plan, table, block_options).largest_magnitude()
            raise ValueError(f"{table.name} changed while it was being read.")


def _labeller(metric: Metric, points: Array) -> Callable[[Plan, Block], Array]:
    """A task that labels a block, and notices bad values."""
    limit = safe_range(ArrayDevice.of(points).float_name(points), points.shape[1])[1]
    return lambda plan, block: check_and_label(plan, block.values, metric, points, limit)
