"""Every row's label, written out in the input's order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmeans_xp.cli._features import Features
from kmeans_xp.cli._output import open_table
from kmeans_xp.cli._roles import Roles
from kmeans_xp.cli._table import Table

NO_LABEL = -1
_BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Labelling:
    labels: NDArray[np.int32]
    distances: NDArray[np.float64] | None
    sizes: NDArray[np.intp]
    n_filled: int  # rows labelled with training means in place of their missing cells

    @property
    def n_unlabelled(self) -> int:
        return len(self.labels) - int(self.sizes.sum())


def label_rows(model: Any, table: Table, roles: Roles, *, distance: bool) -> Labelling:
    """Label each row that has at least half of its cells."""
    labels = np.full(table.n_rows, NO_LABEL, dtype=np.int32)
    distances = np.full(table.n_rows, np.nan) if distance else None
    sizes = np.zeros(len(model.cluster_centers_), dtype=np.intp)
    start = n_filled = 0
    for block in table.blocks(roles.features):
        rows = np.arange(start, start + len(block))
        start += len(block)
        if (missing := np.isnan(block)).any():
            n_missing = missing.sum(axis=1)
            usable = 2 * n_missing <= block.shape[1]
            n_filled += int(np.count_nonzero(n_missing[usable]))
            block, rows = np.where(missing, model.feature_means_, block)[usable], rows[usable]
        if len(rows) == 0:
            continue
        X = Features(block, model.column_names_, table, rows.item)
        if distances is None:
            labels[rows] = model.predict(X)
        else:
            labels[rows], distances[rows] = model.predict(X, return_distance=True)
        sizes += np.bincount(labels[rows], minlength=len(sizes))
    return Labelling(labels, distances, sizes, n_filled)


def write_labels(path: Path | None, table: Table, roles: Roles, labelling: Labelling) -> int:
    """Write the labels, and count the cells that were kept from running as formulas."""
    ids = None if roles.id is None else table.cells(roles.id)
    fields = [
        ("row", pa.int64()) if roles.id is None else (roles.id.name, table.cells(roles.id).type),
        ("Predicted", pa.int32()),
        *([] if labelling.distances is None else [("Distance", pa.float64())]),
    ]
    schema = pa.schema(fields)
    with open_table(path, schema) as writer:
        for columns in _batches(ids, labelling):
            writer.write_batch(pa.record_batch(columns, schema=schema))
    return getattr(writer, "n_formulas", 0)


def _batches(ids: Any, labelling: Labelling) -> Iterator[list[Any]]:
    for start in range(0, len(labelling.labels), _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        labels = labelling.labels[rows]
        results = [labels] if labelling.distances is None else [labels, labelling.distances[rows]]
        yield [
            np.arange(start, start + len(labels)) if ids is None else ids[rows].combine_chunks(),
            *(pa.array(values, mask=labels == NO_LABEL) for values in results),
        ]
