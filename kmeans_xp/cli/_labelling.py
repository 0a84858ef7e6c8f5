"""Every row's label, written out in the input's order."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kmeans_xp._io.sheet.features import Features
from kmeans_xp._io.sheet.gaps import without_gaps
from kmeans_xp._io.sheet.roles import Roles
from kmeans_xp._io.sheet.sheet import Sheet, distinct_names
from kmeans_xp._io.writers import write_table
from kmeans_xp._runtime.arrays import HostArray

NO_LABEL = -1
_BATCH_ROWS = 2**18


class RowLabels(NamedTuple):
    labels: HostArray
    distances: HostArray | None
    n_filled: int = 0
    """Rows that were labelled with training means in place of their missing cells."""


def label_rows(model: Any, X: Features, gaps: HostArray, distance: bool) -> RowLabels:
    """`gaps` counts each row's missing cells."""
    if not gaps.any() or (model.missing == "ignore" and model.metric_ != "cosine"):
        if not hasattr(model, "labels_"):
            found = model.predict(X, return_distance=distance)
            return RowLabels(*found) if distance else RowLabels(found, None)
        return RowLabels(model.labels_, _own_distances(model, X) if distance else None)
    usable = 2 * gaps <= X.shape[1]
    labels, distances = np.full(len(gaps), NO_LABEL, np.int32), np.full(len(gaps), np.nan)
    if usable.any():
        filled = without_gaps(X, usable, model.feature_means_)
        if len(getattr(model, "labels_", ())) == filled.shape[0]:  # Fitted on just these rows.
            labels[usable], distances[usable] = model.labels_, _own_distances(model, filled)
        else:
            labels[usable], distances[usable] = model.predict(filled, return_distance=True)
    return RowLabels(labels, distances if distance else None, int(np.sum(gaps[usable] > 0)))


def _own_distances(model: Any, X: Features) -> HostArray:
    nearest, distances = model.predict(X, return_distance=True)
    # Size limits keep some rows from their nearest centre.
    moved = np.flatnonzero(nearest != model.labels_)
    for start in range(0, len(moved), _BATCH_ROWS // 64):
        rows = moved[start : start + _BATCH_ROWS // 64]
        to_all = model.transform(X.part(X.values[rows], rows))
        distances[rows] = to_all[np.arange(len(rows)), model.labels_[rows]]
    return np.asarray(distances)


def write_labels(path: Path | None, sheet: Sheet, roles: Roles, labelling: RowLabels) -> int:
    """Write the labels, and count the cells that were kept from running as formulas."""
    labels, distances, _ = labelling
    is_empty = labels == NO_LABEL
    columns = [
        (roles.id.name, sheet.cells(roles.id)) if roles.id else ("row", np.arange(len(labels))),
        ("Predicted", pa.array(labels, mask=is_empty)),
        *([] if distances is None else [("Distance", pa.array(distances, pa.float64(), is_empty))]),
        *((column.name, sheet.cells(column)) for column in roles.kept if column is not roles.id),
    ]
    names, cells = zip(*columns, strict=True)
    table = pa.table(list(cells), distinct_names(names))
    size = 1 + _BATCH_ROWS * 4 // max(4, len(names))
    parts = (table.slice(start, size).combine_chunks() for start in range(0, len(table), size))
    return write_table(path, table.schema, parts)
