"""Measures new rows against a model's centres."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kmeans_xp._blocks.checks import check_weights, examine, safe_range
from kmeans_xp._blocks.open import open_rows, plan_for, plan_for_labels
from kmeans_xp._blocks.options import BlockOptions, Logarithms, Scaling
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._blocks.sparse import check_sparse_options
from kmeans_xp._blocks.survey import Survey, open_surveyed, warn_of_blank_rows
from kmeans_xp._estimators.file_columns import scan_columns
from kmeans_xp._estimators.names import Names, check_columns
from kmeans_xp._io.inputs import as_table, is_dask
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.assignment import (
    UnmeasurableError,
    check_and_cost,
    check_and_label,
    nearest,
    weighted_sum,
)
from kmeans_xp._kernels.portable.distances import distances
from kmeans_xp._kernels.portable.magnitude import blank_rows
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._kernels.sparse.points import in_rows
from kmeans_xp._runtime.arrays import HOST, Array, ArrayDevice
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric, find_metric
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
    missing: bool = False
    """Whether rows may hold NaN."""

    @staticmethod
    def of(state: Mapping[str, Any], owner: str = "") -> "Space":
        """From a model's fitted attributes, and its parameters `device` and `missing`."""
        scales, units = state.get("feature_scales_"), state.get("feature_log_units_")
        logs = None if units is None else Logarithms(units, state["_log_means"])
        scaling = None if scales is None else Scaling(state["feature_means_"], scales, logs)
        metric, missing = find_metric(state["metric_"]), state.get("missing") == "ignore"
        return Space(metric, scaling, state["column_names_"], state.get("device"), owner, missing)

    def attributes(self) -> dict[str, Any]:
        """The fitted attributes that `of` reads. Only a scaled space knows the columns' means."""
        scaling = self.scaling
        logs = None if scaling is None else scaling.logs
        return {
            "metric_": self.metric.name,
            "column_names_": self.names,
            "feature_means_": None if scaling is None else scaling.means,
            "feature_scales_": None if scaling is None else scaling.scales,
            "feature_log_units_": None if logs is None else logs.units,
            "_log_means": None if logs is None else logs.means,
        }

    def predict(self, X: Any, centers: Array, return_distance: bool = False) -> Any:
        table = self._as_table(X, centers)
        with self._open_unchecked(table, centers, make_plan=plan_for_labels) as (rows, ruler):
            if return_distance:
                kept = rows.keep(ruler.label)
                labels = rows.join(rows.derive(lambda plan, found: found.labels, kept))
                result = labels, rows.collect(ruler.own_distances, kept)
            else:
                result = labels = rows.collect(lambda plan, block: ruler.label(plan, block).labels)
        if self._can_count_blank_rows(labels):
            self._warn(table, labels, lambda xp: labels < 0)
        return result

    def transform(self, X: Any, centers: Array, warn: bool = True) -> Array:
        table = self._as_table(X, centers)
        with self._open_unchecked(table, centers) as (rows, ruler):
            found = rows.collect(ruler.all_distances)
        if warn and self._can_count_blank_rows(found):
            self._warn(table, found, lambda xp: xp.isnan(found[:, 0]))
        return found

    def inertia(self, X: Any, centers: Array, sample_weight: Any = None) -> float:
        table = self._as_table(X, centers)
        with self._open_unchecked(table, centers, sample_weight) as (rows, ruler):
            return float(self.metric.objective(sum(rows.map(ruler.total_cost))))

    def to_points(self, plan: Plan, centers: Array, dtype: Any) -> Array:
        """Centres in the table's units, as the primitives take them. None keeps their type."""
        if self.scaling is None:
            return plan.device.put(centers, dtype)
        return self.scaling.apply(plan.device, centers)

    def to_centers(self, plan: Plan, points: Array, dtype: str) -> Array:
        """The reverse of `to_points`, as a result for the user."""
        centers = points if self.scaling is None else self.scaling.undo(plan.device, points)
        if plan.device is HOST:  # For sparse rows they are laid out by column.
            centers = in_rows(plan, centers)
        return plan.home.put(centers, getattr(plan.home.xp, dtype))

    @contextmanager
    def survey(
        self,
        X: Any,
        centers: Array,
        weights: Any = None,
        *,
        n_points: int | None = None,
        n_calls: int = 1,
    ) -> Iterator[Survey]:
        """The checked rows of `X` in this space, for many passes.

        The plan is for measuring them against `n_points` points: by default, the centres.
        `n_calls` is as for `plan_for`.
        """
        table = self._as_table(X, centers)
        weights, device = check_weights(weights, table.shape[0]), usable_device(self.device)
        with plan_for(table, n_points or centers.shape[0], device, n_calls=n_calls) as plan:
            yield open_surveyed(
                plan,
                table,
                find_metric(self.metric.name),
                weights,
                missing=self.missing,
                scaling=self.scaling,
                dtype=self._float_name(plan, table, centers),
            )

    @contextmanager
    def _open_unchecked(
        self,
        table: Table,
        centers: Array,
        weights: Any = None,
        make_plan: Callable[[Table, int, str | None], Plan] = plan_for,
    ) -> Iterator[tuple[Rows, "_Ruler"]]:
        """Rows for a single pass, in which the ruler's tasks check them as they measure."""
        weights = check_weights(weights, table.shape[0])
        with make_plan(table, centers.shape[0], usable_device(self.device)) as plan:
            options = BlockOptions(
                self._float_name(plan, table, centers),
                self.scaling,
                self.metric.unit,
                tasks_check=True,
                allows_nan=self.missing,
                allows_zero_rows=True,
            )
            rows = open_rows(plan, table, options, weights)
            points = self.to_points(plan, centers, rows.dtype)
            try:
                yield rows, _Ruler(find_metric(self.metric.name), points, options)
                return
            except UnmeasurableError:
                pass
            # Read the table again, with the checks that name the bad cell.
            open_rows(plan, table, replace(options, tasks_check=False)).check()
            raise ValueError(f"{table.name} changed while it was being read.")

    def _as_table(self, X: Any, centers: Array) -> Table:
        table = as_table(scan_columns(X, self.names))
        check_columns(table, self.names, centers.shape[1], self.owner)
        check_sparse_options(table, self.metric, self.scaling is not None)
        return table

    def _float_name(self, plan: Plan, table: Table, centers: Array) -> str:
        single = table.dtype == ArrayDevice.of(centers).float_name(centers) == "float32"
        return "float32" if single and self.scaling is None else plan.device.wide_name

    def _can_count_blank_rows(self, result: Array) -> bool:
        """A lazy result is not computed for the sake of a warning."""
        return (self.missing or self.metric.unit) and not is_dask(result)

    def _warn(self, table: Table, result: Array, is_blank: Callable[[Any], Array]) -> None:
        home = ArrayDevice.of(result)
        with home.active():
            n_blank = int(home.xp.count_nonzero(is_blank(home.xp)))
        warn_of_blank_rows(n_blank, table, self.metric)


class _Labelled(NamedTuple):
    labels: Array
    """-1 for blank rows."""
    metric: Metric
    """It leaves out NaN if this block holds some."""
    has_blank: bool = False


@dataclass(frozen=True)
class _Ruler:
    """Tasks that measure an unchecked block against the centres, or raise `UnmeasurableError`."""

    metric: Metric
    points: Array
    options: BlockOptions

    def label(self, plan: Plan, block: Block) -> _Labelled:
        labels = self._in_one_pass(check_and_label, plan, block.values)
        if labels is None:
            return self._examine_and_label(plan, block.values)
        return _Labelled(labels, self.metric)

    def _in_one_pass(self, measure: Callable[..., Any], plan: Plan, rows: Array | Block) -> Any:
        """What `measure` finds as it checks the rows, or None if they must be examined first."""
        # One pass that meets NaN is wasted, and takes several times as long as examining.
        if self.metric.unit or self.options.allows_nan:
            return None
        limit = safe_range(self.options.dtype, self.points.shape[1])[1]
        return measure(plan, rows, self.metric, self.points, limit)

    def _examine_and_label(self, plan: Plan, values: Array) -> _Labelled:
        metric, is_blank = self._examine(plan, values)
        labels = nearest(plan, values, metric, self.points)
        if is_blank is None:
            return _Labelled(labels, metric)
        return _Labelled(plan.xp.where(is_blank, -1, labels), metric, has_blank=True)

    def own_distances(self, plan: Plan, block: Block, found: _Labelled) -> Array:
        costs = self._own_costs(plan, block, found, blank_cost=math.nan)
        return plan.device.put(self.metric.distance(plan.xp, costs), self.points.dtype)

    def total_cost(self, plan: Plan, block: Block) -> float:
        if (cost := self._in_one_pass(check_and_cost, plan, block)) is not None:
            return float(cost)
        found = self._examine_and_label(plan, block.values)
        return weighted_sum(plan, block, self._own_costs(plan, block, found, blank_cost=0.0))

    def all_distances(self, plan: Plan, block: Block) -> Array:
        metric, is_blank = self._examine(plan, block.values)
        found = distances(plan, block.values, metric, self.points)
        return found if is_blank is None else plan.xp.where(is_blank[:, None], math.nan, found)

    def _examine(self, plan: Plan, values: Array) -> tuple[Metric, Array | None]:
        """The metric for these rows, and the marks of the blank ones if there are any."""
        found = examine(plan, values, self.options)
        metric = self.metric.skipping_nan() if found.has_nan else self.metric
        return metric, blank_rows(plan, values, metric) if found.n_blank else None

    def _own_costs(self, plan: Plan, block: Block, found: _Labelled, blank_cost: float) -> Array:
        xp, labels = plan.xp, found.labels
        own = xp.where(labels < 0, 0, labels) if found.has_blank else labels
        costs = own_costs(plan, block.values, found.metric, self.points, own)
        return xp.where(labels < 0, blank_cost, costs) if found.has_blank else costs
