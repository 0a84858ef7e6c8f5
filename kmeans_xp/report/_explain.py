"""`explain`: measures what each cluster of a model is like."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from kmeans_xp._arguments import check_choice, check_integer
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._estimators.model import Model, check_model
from kmeans_xp._io.inputs import as_table
from kmeans_xp._io.table import Table
from kmeans_xp._kernels.portable.sums import own_costs
from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.memory import floats
from kmeans_xp._runtime.metric import EUCLIDEAN, Metric
from kmeans_xp._runtime.plan import Plan
from kmeans_xp.metrics._inputs import Labelled, open_predicted
from kmeans_xp.metrics._model_columns import refuse_sparse
from kmeans_xp.metrics._sample import first_of_each
from kmeans_xp.metrics._scatter import Labelling
from kmeans_xp.report._explanation import Explanation
from kmeans_xp.report._other_columns import OtherColumns, read_columns
from kmeans_xp.report._profile import Figure, category_figures, number_figures
from kmeans_xp.report._segments import Segments, Source, TypicalRows
from kmeans_xp.report._sentences import find_traits, heading


def explain(
    model: Any,
    X: Any,
    *,
    statistic: str = "auto",
    n_examples: int = 5,
    id: Hashable | None = None,
    sample_weight: Any = None,
    labels: Any = None,
) -> Explanation:
    """Say what sets each cluster apart, and find its typical rows.

    Parameters
    ----------
    model : fitted KMeans or MiniBatchKMeans
    X : table
        A frame or file may hold more columns than the model uses. Those of numbers are described
        too, and those of text or categories by their shares.
    statistic : {"auto", "mean", "median"}, default="auto"
        "auto" gives medians under the Manhattan metric or `scale="log"`, and otherwise means.
    n_examples : int, default=5
        Typical rows for each cluster.
    id : column name, default=None
        The column by which typical rows are shown. None takes a named index, or else the first
        unused column of distinct text or serial numbers.
    sample_weight : array of shape (n_samples,), default=None
        A row of weight w counts as w copies of it in means, medians and shares.
    labels : integer array of shape (n_samples,), default=None
        Each row's cluster, or -1 for none. None means the nearest centre; or under size limits,
        `model.labels_` if `X` is the table that the model was fitted on.

    Returns
    -------
    Explanation
        It prints as text, shows as HTML in a notebook, and `save` writes a report.

    See Also
    --------
    stability : Tests which clusters would survive another sample.

    Examples
    --------
    >>> from kmeans_xp import KMeans
    >>> X = [[1, 5], [2, 5], [3, 5], [10, 5], [11, 5], [15, 5]]
    >>> found = explain(KMeans(2, init=[[0, 5], [9, 5]]).fit(X), X)
    >>> found.sentences[1]
    'High column 0 (12 against 7 overall).'
    >>> found.examples[1].tolist()
    [4, 3, 5]
    """
    model = check_model(model)
    check_choice("statistic", statistic, ("auto", "mean", "median"))
    n_examples = check_integer("n_examples", n_examples)
    if statistic == "auto":
        is_skewed = model.metric_ == "manhattan" or model.feature_log_units_ is not None
        statistic = "median" if is_skewed else "mean"
    table, others = read_columns(model, X, id)
    refuse_sparse(table, "explain does")
    names = table.names or model.column_names_ or range(table.shape[1])
    with open_predicted(model, table, sample_weight, labels=labels) as opened:
        rows, labelling = opened.rows, opened.labelling
        examples = _nearest_rows(model, opened, n_examples)
        is_scaled = model.feature_scales_ is not None
        found = weights = None
        if is_scaled or others.numbers or others.categories:
            found = rows.join(labelling.labels)
            weights = rows.collect(lambda _, block: block.weights) if rows.weighted else None
        if is_scaled:
            raw = _open_raw(rows.plan, table, weights)
            relabelled = labelling._replace(labels=raw.split(found))
            figures = number_figures(
                names, raw, rows, opened.metric, relabelled, statistic, labelling
            )
        else:
            figures = number_figures(names, rows, rows, opened.metric, labelling, statistic)
    if others.numbers or others.categories:
        weights = None if weights is None else to_host(weights)
        figures += _other_figures(others, labelling, to_host(found), weights, statistic)
    traits = find_traits(figures, len(names), labelling.sizes)
    segments = Segments(
        sizes=labelling.sizes,
        shares=labelling.weights / labelling.weights.sum(),
        n_left_out=table.shape[0] - int(labelling.sizes.sum()),
        figures=figures,
        traits=traits,
        typical=_typical_rows(table, others, figures, traits, examples),
    )
    return Explanation(segments, examples, Source(model, table, sample_weight, labels))


def _open_raw(plan: Plan, table: Table, weights: Array | None) -> Rows:
    options = BlockOptions(table.dtype, many_passes=True, allows_nan=True)
    return open_rows(plan, table, options, weights)


def _other_figures(
    others: OtherColumns,
    labelling: Labelling,
    labels: HostArray,
    weights: HostArray | None,
    statistic: str,
) -> list[Figure]:
    figures, k = [], len(labelling.sizes)
    if others.numbers:
        table = as_table(np.stack(list(others.numbers.values()), axis=1))
        with plan_for(table, k) as plan:
            rows = _open_raw(plan, table, weights)
            metric = EUCLIDEAN.skipping_nan() if rows.check().has_nan else EUCLIDEAN
            labelling = labelling._replace(labels=rows.split(labels))
            figures += number_figures(
                list(others.numbers), rows, rows, metric, labelling, statistic
            )
    for name, categories in others.categories.items():
        figures += category_figures(name, *categories, labels, weights, k)
    return figures


def _nearest_rows(model: Model, opened: Labelled, count: int) -> list[HostArray]:
    """For each cluster, the rows nearest its centre. A gap adds no distance, so gaps go last."""
    rows, metric, labelling = opened
    points = model._space().to_points(rows.plan, model.cluster_centers_, rows.dtype)
    found = rows.map(partial(_nearest_in_block, metric, points, count), labelling.labels)
    numbers, labels, costs, gaps = map(np.concatenate, zip(*found, strict=True))
    chosen = first_of_each(labels, count, gaps, costs)
    return np.split(numbers[chosen], labels[chosen].searchsorted(np.arange(1, points.shape[0])))


def _nearest_in_block(
    metric: Metric, points: Array, count: int, plan: Plan, block: Block, labels: Array
) -> tuple[HostArray, ...]:
    xp, device, (n_rows, _), k = plan.xp, plan.device, block.values.shape, points.shape[0]
    keys = costs = own_costs(plan, block.values, metric, points, labels)
    gaps = device.full(n_rows, 0, device.index)
    if metric.missing:

        def count_gaps(rows: slice) -> Array:
            return xp.count_nonzero(xp.isnan(block.values[rows, :]), axis=1)

        gaps = device.join(plan.chunks(count_gaps, n_rows, floats(points.shape[1])), n_rows)
        keys = costs + xp.astype(gaps, costs.dtype) * (2 * float(xp.max(costs)) or 1)
    if block.weights is not None:
        keys = xp.where(block.weights > 0, keys, xp.inf)
    # The nearest of every so many rows give a limit that rules out nearly all of the others.
    step = 1 + int((n_rows / (k * count)) ** 0.5)
    some_labels, some_keys = to_host(labels[::step]), to_host(keys[::step])
    best, limits = first_of_each(some_labels, count, some_keys), np.zeros(k)
    np.maximum.at(limits, some_labels[best], some_keys[best])
    limits[np.bincount(some_labels, minlength=k) < count] = np.inf
    is_near = (keys <= xp.take(device.put(limits, keys.dtype), labels)) & xp.isfinite(keys)
    near = xp.nonzero(is_near)[0]
    found = [block.start + to_host(near).astype(np.int64)]
    found += [to_host(xp.take(each, near)) for each in (labels, costs, gaps)]
    chosen = first_of_each(found[1], count, found[3], found[2])
    return tuple(each[chosen] for each in found)


def _typical_rows(
    table: Table,
    others: OtherColumns,
    figures: list[Figure],
    traits: list[list[int]],
    examples: list[HostArray],
) -> list[TypicalRows]:
    """Each cluster's examples, in the columns that set it apart; at least three if there are."""
    numbers, n_used = np.concatenate(examples), table.shape[1]
    values = to_host(table.take(numbers))
    ids = numbers.tolist() if others.ids is None else others.ids[numbers.tolist()].to_list()
    id_name = "row" if others.ids is None else str(others.ids.name)

    def cells(position: int, some: slice) -> list[Any] | HostArray:
        figure, chosen = figures[position], numbers[some]
        if position < n_used:
            return values[some, position].astype(np.float64)
        if figure.statistic != "share":
            return others.numbers[figure.column].take(chosen)
        distinct, codes = others.categories[figure.column]
        return [distinct[code] for code in codes[chosen]]

    typical, first = [], 0
    for own, shown in zip(examples, traits, strict=True):
        some = slice(first, first := first + len(own))
        shown = list(dict.fromkeys([*shown, *range(min(n_used, 3))]))[: max(len(shown), 3)]
        headings = [id_name, *(heading(figures[position].column) for position in shown)]
        typical.append(TypicalRows(headings, [ids[some], *(cells(j, some) for j in shown)]))
    return typical
