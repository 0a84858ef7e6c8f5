"""Every row's label, written out in the input's order."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kmeans_xp._io.sheet.features import Features
from kmeans_xp._io.sheet.gaps import without_gaps
from kmeans_xp._io.sheet.roles import Roles
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.writers import write_table
from kmeans_xp._runtime.arrays import HostArray

NO_LABEL = -1
_BATCH_ROWS = 2**18


class Labelling(NamedTuple):
    labels: HostArray
    distances: HostArray | None
    n_filled: int = 0
    """Rows that were labelled with training means in place of their missing cells."""


def label_rows(model: Any, X: Features, gaps: HostArray, distance: bool) -> Labelling:
    """`gaps` counts each row's missing cells."""
    if not gaps.any():
        if distance:
            return Labelling(*model.predict(X, return_distance=True))
        return Labelling(model.labels_ if hasattr(model, "labels_") else model.predict(X), None)
    usable = 2 * gaps <= X.shape[1]
    labels, distances = np.full(len(gaps), NO_LABEL, np.int32), np.full(len(gaps), np.nan)
    if usable.any():
        filled = without_gaps(X, usable, model.feature_means_)
        labels[usable], distances[usable] = model.predict(filled, return_distance=True)
    return Labelling(labels, distances if distance else None, int(np.sum(gaps[usable] > 0)))


def write_labels(path: Path | None, sheet: Sheet, roles: Roles, labelling: Labelling) -> int:
    """Write the labels, and count the cells that were kept from running as formulas."""
    inputs = {column.name: sheet.cells(column) for column in [roles.id] if column}
    inputs = ({} if roles.id else {"row": pa.chunked_array([np.arange(sheet.n_rows)])}) | inputs
    results = {"Predicted": labelling.labels, "Distance": labelling.distances}
    is_empty = labelling.labels == NO_LABEL
    outputs = {name: pa.array(v, mask=is_empty) for name, v in results.items() if v is not None}
    table = pa.table([*inputs.values(), *outputs.values()], [*inputs, *outputs])

    def batches() -> Iterator[Any]:
        for start in range(0, len(table), _BATCH_ROWS):
            yield from table.slice(start, _BATCH_ROWS).combine_chunks().to_batches()

    return write_table(path, table.schema, batches())
