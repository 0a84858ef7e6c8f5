"""Recognises the columns that name or number the rows, and so measure nothing."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from kmeans_xp._io.arrow import as_text
from kmeans_xp._io.sheet.column import Column
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._runtime.arrays import HostArray

_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_NUMBERED_THING = re.compile(
    "account|client|cust|customer|employee|invoice|item|member|object|order|passenger|patient"
    "|person|policy|product|receipt|record|row|sample|serial|store|student|subject|ticket"
    "|transaction|txn|user"
)
_RUN_TOGETHER_ID = re.compile(f"({_NUMBERED_THING.pattern})(id|no|nr|number|key)")
# These headings may as well stand above a measurement ("NO", "Reynolds number"), so the values
# have to agree.
_COUNTER = re.compile(
    r"(.* )?(index|idx|row|rownames|key|no|nr|num|code|ref|serial|seq|sku|#|\w*n[uú]m(ber|mer|ero))"
)
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
# So many rows in a row do not count upwards by chance; nor do a few, from a large number.
_LONG_RUN, _SHORT_RUN, _LARGE_START = 20, 4, 3000
# Serial numbers share their first digits: they span less than this share of the lowest.
_NARROW_SPAN = 0.1


def words(name: str) -> list[str]:
    """``CustomerID`` and ``customer_id`` both give customer, id."""
    return re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def is_named_like_id(sheet: Sheet, column: Column) -> bool:
    parts = words(column.name)
    return (
        _is_index(sheet, column)
        or bool({parts[0], parts[-1]} & _ID_WORDS)
        or bool(_RUN_TOGETHER_ID.fullmatch("".join(parts)))
    )


def may_identify(sheet: Sheet, column: Column) -> bool:
    """Whether, by its heading or its place, a column's cells are worth keeping as they are."""
    return column.position == 0 or is_named_like_id(sheet, column) or _is_named_like_counter(column)


def find_identifiers(sheet: Sheet, columns: list[Column]) -> list[Column]:
    named = [c for c in columns if c.n_filled and _is_identifier_by_name(sheet, c)]
    others = [c for c in columns if c.is_numeric and not c.n_texts and c not in named]
    ordered = _ordered_at_first(sheet, others)
    serial = [c for c in ordered if _is_serial(_whole_numbers(sheet, c), c.position == 0)]
    # A table needs something else to cluster on.
    return named + (serial if len(serial) < len(others) else [])


def choose_id(sheet: Sheet, candidates: list[Column]) -> Column | None:
    """The first kept column that tells all rows apart. A named one beats a saved index."""
    for column in sorted(candidates, key=lambda c: bool(_PANDAS_INDEX.fullmatch(c.name))):
        if sheet.is_kept(column) and is_distinct(sheet, column):
            return column
    return None


def is_distinct(sheet: Sheet, column: Column) -> bool:
    """Whether most rows have a cell in a kept column, and no two the same."""
    if column.n_numbers == sheet.n_rows:  # Numbers are much quicker to compare.
        ordered = np.sort(sheet.numbers(column))
        if np.all(ordered[1:] != ordered[:-1]):
            return True
    texts = as_text(sheet.cells(column))
    texts = texts.filter(pc.not_equal(texts, ""))
    return 2 * len(texts) > sheet.n_rows and len(texts.unique()) == len(texts)


def _is_index(sheet: Sheet, column: Column) -> bool:
    return column.name in sheet.source.index_names or bool(_PANDAS_INDEX.fullmatch(column.name))


def _is_named_like_counter(column: Column) -> bool:
    return bool(_COUNTER.fullmatch(" ".join(words(column.name))))


def _is_identifier_by_name(sheet: Sheet, column: Column) -> bool:
    if is_named_like_id(sheet, column):
        is_certain = column.n_texts or _is_index(sheet, column) or column.name.lower() == "id"
        # With fractions it is a measurement, such as a pipe's ID.
        return bool(is_certain or len(_whole_numbers(sheet, column)))
    if not _is_named_like_counter(column):
        is_thing = _NUMBERED_THING.fullmatch(column.name.lower()) and not column.n_texts
        return bool(is_thing) and _is_narrow(_whole_numbers(sheet, column))
    if column.n_texts:
        return sheet.is_kept(column) and is_distinct(sheet, column)
    if len(values := _whole_numbers(sheet, column)) < 2:
        return False
    steps, distinct = np.diff(values), np.unique(values)
    is_dense = len(distinct) == len(values) and np.median(np.diff(distinct)) <= 2
    counts = steps == 1
    restarts = np.all(counts | (values[1:] == values[0])) and 3 * counts.sum() >= 2 * len(steps)
    is_long_code = distinct[0] >= 10_000 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    is_bare = len(words(column.name)) == 1 and len(distinct) == len(values)
    return bool(is_dense or restarts or is_long_code or is_bare)


def _whole_numbers(sheet: Sheet, column: Column) -> HostArray:
    """A column's values, or none if any has a fraction."""
    values = sheet.numbers(column)
    values = values[~np.isnan(values)]
    return values if np.all(values == np.round(values)) else values[:0]


def _ordered_at_first(sheet: Sheet, columns: list[Column]) -> list[Column]:
    """A quick test of the first rows, which spares a look at each column of a wide table."""
    if not columns:
        return []
    start = next(sheet.blocks(columns))[:_LONG_RUN]
    with np.errstate(over="ignore"):
        steps = np.diff(start, axis=0)
    spoilt: Any = (steps <= 0).any(axis=0) & (steps >= 0).any(axis=0) | (start % 1 > 0).any(axis=0)
    return [column for column, flaw in zip(columns, spoilt, strict=True) if not flaw]


def _is_narrow(values: HostArray) -> bool:
    is_large = len(values) >= _SHORT_RUN and values.min() >= _LARGE_START
    return bool(is_large and np.ptp(values) < _NARROW_SPAN * values.min())


def _is_serial(values: HostArray, is_first: bool) -> bool:
    """Whether values are a serial number, from which some rows may have been deleted."""
    if len(values) < _SHORT_RUN:
        return False
    values = values if values[0] < values[-1] else values[::-1]  # The newest may come first.
    # Ages and years count upwards too, but from elsewhere.
    is_long = len(values) >= _LONG_RUN and (is_first or values[0] in (0, 1))
    steps = np.diff(values)
    is_run = (is_long or values[0] >= _LARGE_START) and np.median(steps) == 1
    is_thinned = len(values) >= _LONG_RUN and _is_narrow(values)
    return bool(steps.min() > 0 and (is_run or is_thinned))
