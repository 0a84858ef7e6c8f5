"""Measures new rows against a model's centres."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kmeans_xp._backend.arrays import Array, Place
from kmeans_xp._backend.block import Block
from kmeans_xp._backend.metric import Metric
from kmeans_xp._backend.plan import Plan, usable_device
from kmeans_xp._backend.primitives.assignment import nearest
from kmeans_xp._backend.primitives.distances import distances
from kmeans_xp._backend.primitives.sums import own_costs
from kmeans_xp._data.checks import check_weights
from kmeans_xp._data.inputs import as_table
from kmeans_xp._data.open import open_rows, plan_for
from kmeans_xp._data.reading import Reading, Scaling
from kmeans_xp._data.rows import Rows
from kmeans_xp._estimators.names import Names, check_columns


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
        with self.open(X, centers) as (rows, points):

            def label(plan: Plan, block: Block) -> Array:
                return nearest(plan, block.values, metric, points)

            def measure(plan: Plan, block: Block, labels: Array) -> Array:
                costs = own_costs(plan, block.values, metric, points, labels)
                return plan.place.put(metric.distance(plan.xp, costs), points.dtype)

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
        with self.open(X, centers, sample_weight) as (rows, points):

            def of_block(plan: Plan, block: Block) -> float:
                labels = nearest(plan, block.values, metric, points)
                costs = own_costs(plan, block.values, metric, points, labels)
                return float(plan.xp.sum(costs if block.weights is None else costs * block.weights))

            return float(metric.objective(sum(rows.map(of_block))))

    def to_points(self, plan: Plan, centers: Array, dtype: Any) -> Array:
        """Centres in the table's units, as the primitives take them."""
        scaling = self.scaling
        return plan.place.put(centers, dtype) if scaling is None else scaling.apply(plan, centers)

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
    ) -> Iterator[tuple[Rows, Array]]:
        """The checked rows of `X` in this space, and `centers` as the primitives take them."""
        table = as_table(X)
        check_columns(table, self.names, centers.shape[1], self.owner)
        weights = check_weights(weights, table.shape[0])
        with plan_for(table, centers.shape[0], usable_device(self.device), n_calls=n_calls) as plan:
            single = table.dtype == "float32" and centers.dtype == Place.of(centers).xp.float32
            dtype = "float32" if single and self.scaling is None else plan.place.wide_name
            reading = Reading(dtype, self.scaling, self.metric.unit, many_passes)
            rows = open_rows(plan, table, reading, weights)
            yield rows, self.to_points(plan, centers, rows.dtype)
