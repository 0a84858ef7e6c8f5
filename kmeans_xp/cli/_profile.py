"""The column profile of a file."""

from functools import partial

import numpy as np

from kmeans_xp.cli._column import Column, as_text
from kmeans_xp.cli._numbers import is_missing
from kmeans_xp.cli._table import Table
from kmeans_xp.report._describe import SAMPLE_SIZE, Profile, Summary, summarise


def profile_table(table: Table) -> Profile:
    return Profile.of(partial(_summarise, table), table.columns, table.n_rows)


def _summarise(table: Table, column: Column) -> Summary:
    if column.is_numeric and column.n_texts == 0:
        values = table.numbers(column)
        summary = summarise(column.name, values, "float")
        if np.any((np.floor(values) < values) | (np.abs(values) >= 2**53)):
            return summary
        return summary._replace(kind="integer", sample=list(map(int, summary.sample)))
    cells = as_text(table.cells(column))
    texts = cells.filter(~is_missing(cells, table.options.na))
    distinct = texts.unique()
    kind = "date/time" if column.is_date else "text" if len(texts) else "empty"
    sample = distinct[:SAMPLE_SIZE].to_pylist()
    return Summary(column.name, kind, len(distinct), sample, table.n_rows - len(texts))
