"""What the command tells its user, on standard error and in the report."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

import kmeans_xp
from kmeans_xp._text import format_alike, format_cell, text_table
from kmeans_xp.cli._column import as_text
from kmeans_xp.cli._labelling import NO_LABEL, Labelling
from kmeans_xp.cli._numbers import is_missing
from kmeans_xp.cli._roles import Roles
from kmeans_xp.cli._table import Table

_MAX_NAMES = 100
_CLUSTERS_PER_TABLE = 10
_SAMPLE_ROWS = 10_000


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def about_columns(table: Table, roles: Roles) -> list[str]:
    features = [column.name for column in roles.features]
    by_reason = defaultdict(list)
    for name, reason in roles.left_out.items():
        by_reason[reason].append(name)
    return [
        f"Read {count(table.n_rows, 'row')} from {table.name}.",
        *about_reading(table),
        f"Using {count(len(features), 'column')}: {_listed(features)}",
        *(f"Left out ({reason}): {_listed(names)}" for reason, names in by_reason.items()),
        *_about_extremes(table, roles),
    ]


def about_reading(table: Table) -> list[str]:
    lines = list(table.notes)
    if table.source.header is None:
        lines.append("There are no column names, so the columns are numbered from 0.")
    if table.options.na:
        lines.append(f"Read as missing: {_listed(table.options.na)}")
    return lines


def _about_extremes(table: Table, roles: Roles) -> list[str]:
    """Point out a value such as -200 that looks like a code for "missing"."""
    repeated, far = defaultdict(list), set()
    for column in roles.features:
        values = table.numbers(column, every=1 + table.n_rows // _SAMPLE_ROWS)
        values = values[~np.isnan(values)]
        for extreme in {values.min(), values.max()} if len(values) else ():
            rest = values[values != extreme]
            if len(values) - len(rest) >= max(3, len(values) / 500) and len(rest) >= 10:
                repeated[float(extreme)].append(column.name)
                if _is_far(extreme, rest):
                    far.add(float(extreme))
    return [
        f"{value:.15g} is often repeated and lies far from the other values of "
        f"{_listed(repeated[value])}. If it means missing, pass --na {value:.15g}"
        for value in sorted(far)
    ]


def _is_far(extreme: float, rest: NDArray[np.float64]) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.abs(rest - extreme).min()
        spread = max(3 * rest.std(), np.ptp(rest) / 2)
    # Next to the smallest step, too: in a rare count, 0 is far from 1 by deviation alone.
    return bool(gap > spread > 0 and gap > 3 * np.diff(np.unique(rest)).min())


def about_scaling(model: Any) -> str:
    if model.feature_scales_ is not None:
        why = ", because their spreads differ widely" if model.scale == "auto" else ""
        return f"Scaled: the columns are standardised{why} (see --scale)."
    return "Not scaled: distances are in the table's own units (see --scale)."


def about_fit(model: Any, n_complete: int, n_rows: int) -> str:
    line = f"Fitted {count(model.n_clusters, 'cluster')} on {count(n_complete, 'row')}"
    if n_complete < n_rows:
        line += f", without the {n_rows - n_complete:,} with missing cells"
    inertia = format_cell(model.inertia_)
    return f"{line}: {model.metric_} distance, inertia {inertia}, on {model.backend_}."


def about_missing(labelling: Labelling) -> list[str]:
    lines = []
    if labelling.n_filled:
        rows = count(labelling.n_filled, "row")
        lines.append(f"{rows} labelled with training means in place of missing cells.")
    if labelling.n_unlabelled:
        rows = count(labelling.n_unlabelled, "row")
        lines.append(f"{rows} given an empty label, for missing over half of the cells.")
    return lines


def about_truth(table: Table, roles: Roles, labelling: Labelling) -> list[str]:
    if roles.truth is None:
        return []
    cells = as_text(table.cells(roles.truth).combine_chunks())
    known = ~is_missing(cells, table.options.na) & (labelling.labels != NO_LABEL)
    if not known.any():
        return [f"No labelled row has a value in {roles.truth.name}, so there is no purity."]
    if roles.truth.n_texts:
        classes = (
            pc.utf8_trim_whitespace(cells.filter(known)).dictionary_encode().indices.to_numpy()
        )
    else:
        known &= ~np.isnan(values := table.numbers(roles.truth))
        classes = values[known]
    labels = labelling.labels[known]
    purity = kmeans_xp.metrics.purity(classes, labels)
    rand = kmeans_xp.metrics.adjusted_rand_score(classes, labels)
    return [
        f"Against {roles.truth.name} ({count(len(labels), 'row')}): purity {purity:.4f}, "
        f"clustering error {1 - purity:.4f}, adjusted Rand index {rand:.4f}"
    ]


def cluster_rows(model: Any, names: Sequence[str], sizes: NDArray[Any]) -> list[list[str]]:
    """A table with a column for each cluster: its size, then its centre."""
    centers = model.cluster_centers_.T
    return [
        ["cluster", *map(str, range(len(sizes)))],
        ["rows", *(f"{size:,}" for size in sizes)],
        ["share", *(f"{size / max(sizes.sum(), 1):.1%}" for size in sizes)],
        *([name, *format_alike(values)] for name, values in zip(names, centers, strict=True)),
    ]


def cluster_text(rows: list[list[str]]) -> str:
    """`cluster_rows` for a terminal, a few clusters at a time."""
    shown = rows[: 3 + _MAX_NAMES]
    tables = [
        text_table([[row[0], *row[start : start + _CLUSTERS_PER_TABLE]] for row in shown])
        for start in range(1, len(rows[0]), _CLUSTERS_PER_TABLE)
    ]
    if len(shown) < len(rows):
        tables.append(f"... and {count(len(rows) - len(shown), 'more column')} (see --report)")
    return "\n\n".join(tables)
