"""What the command tells its user, on standard error and in the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

import kmeans_xp
from kmeans_xp._io.arrow import as_floats
from kmeans_xp._io.sheet.features import Features
from kmeans_xp._io.sheet.roles import Roles
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import count, format_alike, format_cell, text_table
from kmeans_xp.cli._fitting import Fit
from kmeans_xp.cli._labelling import NO_LABEL, RowLabels
from kmeans_xp.cli._saved import SavedFit
from kmeans_xp.report import _hints

_MAX_NAMES = 100
_CLUSTERS_PER_TABLE = 10


def _listed(names: Sequence[str], most: int = _MAX_NAMES) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def about_columns(sheet: Sheet, roles: Roles) -> list[str]:
    features = [column.name for column in roles.features]
    by_reason = defaultdict(list)
    for name, reason in roles.left_out.items():
        by_reason[reason].append(name)
    return [
        f"Read {count(sheet.n_rows, 'row')} from {sheet.name}.",
        *about_reading(sheet),
        f"Using {count(len(features), 'column')}: {_listed(features)}",
        *(f"Left out ({reason}): {_listed(names)}" for reason, names in by_reason.items()),
    ]


def about_reading(sheet: Sheet) -> Iterator[str]:
    yield from sheet.notes
    if sheet.source.header is None:
        yield "There are no column names, so the columns are numbered from 0."
    if sheet.options.na:
        yield f"Read as missing: {_listed(sheet.options.na)}"
    for row in sheet.summary_rows:
        place = sheet.source.place(row).capitalize()
        yield f"{place} sums up the rows above. It is not used, and has no label."


def about_codes(sample: HostArray, X: Features) -> list[str]:
    return [
        f"{value:.15g} is often repeated and lies far from the other values of "
        f"{_listed([X.headings[j] for j in columns])}. If it means missing, pass --na {value:.15g}"
        for value, columns in _hints.missing_codes(sample).items()
    ]


def about_fit(fitted: Fit, n_rows: int) -> Iterator[str]:
    model, sweep = fitted.model, fitted.sweep
    if sweep is not None and not sweep.clear:
        yield (
            f"No number of clusters stands out. Going on with {sweep.best_k}, though another may "
            "suit your purpose as well (see -k)."
        )
    if model.feature_scales_ is None:
        yield "Not scaled: distances are in the table's own units (see --scale)."
    elif model.feature_log_units_ is not None:
        logged = count(int(np.count_nonzero(model.feature_log_units_)), "skewed column")
        yield f"Scaled: the columns are standardised, after taking the logarithm of {logged}."
    else:
        why = ", because their spreads differ widely" if model.scale == "auto" else ""
        yield f"Scaled: the columns are standardised{why} (see --scale)."
    line = f"Fitted {count(model.n_clusters, 'cluster')} on {count(fitted.n_rows, 'row')}"
    line += f" of {n_rows:,}" if fitted.n_rows < n_rows else ""
    inertia = format_cell(model.inertia_)
    yield f"{line}: {model.metric_} distance, inertia {inertia}, on {model.backend_}."


def about_unlabelled(sheet: Sheet, model: Any, labelling: RowLabels) -> Iterator[str]:
    if labelling.n_filled:
        rows = count(labelling.n_filled, "row")
        yield f"{rows} labelled with training means in place of missing cells."
    empty = np.flatnonzero(labelling.labels == NO_LABEL)
    if len(empty := np.setdiff1d(empty, sheet.summary_rows)):
        reason = "having no value" if model.missing == "ignore" else "missing over half the cells"
        if model.metric_ == "cosine":
            reason = "being all zeros or missing over half the cells"
        places = ", ".join(map(sheet.source.place, empty[:3])) + " and more" * (len(empty) > 3)
        yield f"{count(len(empty), 'row')} given an empty label, for {reason}: {places}."


def about_skew(model: Any, labelling: RowLabels, sample: HostArray, X: Features) -> Iterator[str]:
    if skewed := _hints.skew_behind_small_clusters(model, cluster_sizes(model, labelling), sample):
        yield (
            "A few far rows have a cluster to themselves. For more even clusters, try --scale log, "
            f"which draws in the long tails of {_listed([X.headings[j] for j in skewed], 5)}."
        )


def about_drift(saved: SavedFit, sample: HostArray, X: Features) -> Iterator[str]:
    drifts = _hints.find_drift(saved.model, sample, list(map(float, saved.deviations)))
    for column, *figures in drifts[:_MAX_NAMES]:
        yield (
            "Warning: {} has moved far from the training table: its mean is {} (deviation {}), "
            "and was {} ({}). Check its units."
        ).format(X.headings[column], *map(format_cell, figures))


def about_truth(sheet: Sheet, roles: Roles, labelling: RowLabels) -> list[str]:
    if roles.truth is None:
        return []
    classes = sheet.numbers(roles.truth)
    if roles.truth.n_texts:
        classes = as_floats(
            pc.utf8_trim_whitespace(sheet.texts(roles.truth)).dictionary_encode().indices
        )
    if not (known := ~np.isnan(classes) & (labelling.labels != NO_LABEL)).any():
        return [f"No labelled row has a value in {roles.truth.name}, so there is no purity."]
    classes, labels = classes[known], labelling.labels[known]
    purity = kmeans_xp.metrics.purity(classes, labels)
    rand = kmeans_xp.metrics.adjusted_rand_score(classes, labels)
    return [
        f"Against {roles.truth.name} ({count(len(labels), 'row')}): purity {purity:.4f}, "
        f"clustering error {1 - purity:.4f}, adjusted Rand index {rand:.4f}"
    ]


def cluster_sizes(model: Any, labelling: RowLabels) -> HostArray:
    return np.bincount(labelling.labels + 1, minlength=len(model.cluster_centers_) + 1)[1:]


def size_table(model: Any, labelling: RowLabels) -> str:
    before = ["share in training", *_shares(model.cluster_sizes_)]
    return _in_pages([*_size_rows(cluster_sizes(model, labelling)), before])


def center_table(model: Any, X: Features, labelling: RowLabels) -> str:
    centers = zip(X.headings, model.cluster_centers_.T[:_MAX_NAMES], strict=False)
    rows = [[name, *format_alike(values)] for name, values in centers]
    n_more = X.shape[1] - _MAX_NAMES
    more = f"\n... and {count(n_more, 'more column')}" if n_more > 0 else ""
    return _in_pages(_size_rows(cluster_sizes(model, labelling)) + rows) + more


def _size_rows(sizes: HostArray) -> list[list[str]]:
    numbers = ["cluster", *map(str, range(len(sizes)))]
    return [numbers, ["rows", *(f"{size:,}" for size in sizes)], ["share", *_shares(sizes)]]


def _shares(sizes: HostArray) -> list[str]:
    return [f"{size / max(sizes.sum(), 1):.1%}" for size in sizes]


def _in_pages(rows: list[list[str]]) -> str:
    """A table with a column for each cluster, a few clusters at a time."""
    return "\n\n".join(
        text_table([[row[0], *row[start : start + _CLUSTERS_PER_TABLE]] for row in rows])
        for start in range(1, len(rows[0]), _CLUSTERS_PER_TABLE)
    )
