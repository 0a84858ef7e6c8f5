"""What each column is for: a feature, the identifier, the truth, or nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmeans_xp.cli._column import Column, as_text
from kmeans_xp.cli._table import Table

_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_RUN_TOGETHER_ID = re.compile(
    "(account|client|cust|customer|employee|item|member|object|order|passenger|patient|person"
    "|product|record|row|sample|store|student|subject|transaction|user)(id|no|number|key)"
)
_COUNTER_WORDS = {"index", "idx", "row", "rownames", "key", "no", "nr"}
_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__")
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob"}


@dataclass(frozen=True)
class Request:
    """The columns that the user, or a model, has named."""

    id: str | None = None
    truth: str | None = None
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    columns_from: str = "--columns"


@dataclass(frozen=True)
class Roles:
    features: list[Column]
    id: Column | None
    truth: Column | None
    left_out: dict[str, str]  # name -> reason


def read_with_roles(table: Table, request: Request) -> Roles:
    """Check the names in `request`, read the table, and give each column its role."""
    id_ = table.column(request.id, "--id") if request.id is not None else None
    truth = table.column(request.truth, "--truth") if request.truth is not None else None
    chosen = lookup(table, request.columns, request.columns_from)
    reasons = dict.fromkeys(lookup(table, request.ignore, "--ignore"), "--ignore")
    reasons |= {c: reason for c, reason in ((id_, "identifier"), (truth, "--truth")) if c}
    for column in chosen:
        if column in reasons:
            raise ValueError(
                f"{column.name!r} cannot be both a feature ({request.columns_from}) "
                f"and left out ({reasons[column]})."
            )
    table.read(lambda c: c in (id_, truth) or c.position == 0 or _is_named_like_id(table, c))

    others = [column for column in table.columns if column not in chosen and column not in reasons]
    identifiers = [column for column in others if _is_identifier(table, column)]
    reasons |= dict.fromkeys(identifiers, "identifier")
    for column in others:
        reason = f"not in {request.columns_from}" if chosen else _flaw(table, column)
        if reason:
            reasons.setdefault(column, reason)
    left_out = {column.name: reasons[column] for column in table.columns if column in reasons}
    features = chosen or [column for column in others if column not in reasons]
    if not features:
        found = ", ".join(f"{name} ({reason})" for name, reason in list(left_out.items())[:8])
        raise ValueError(f"no column of numbers is left to cluster. Left out: {found}.")
    for column in features:
        table.check_numbers(column)
    if id_ is None and identifiers:
        id_ = max(identifiers, key=lambda column: _merit_as_id(table, column))
    return Roles(features, id_, truth, left_out)


def lookup(table: Table, lists: Sequence[str], asked_by: str) -> list[Column]:
    """Each entry is a name, or several with commas between them."""
    names = [
        name for entry in lists for name in ([entry] if table.find(entry) else entry.split(","))
    ]
    return list(dict.fromkeys(table.column(name, asked_by) for name in names))


def _words(name: str) -> list[str]:
    """``CustomerID`` and ``customer_id`` both give customer, id."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def _is_index(table: Table, column: Column) -> bool:
    return column.name in table.source.index_names or bool(_PANDAS_INDEX.fullmatch(column.name))


def _is_named_like_id(table: Table, column: Column) -> bool:
    words = _words(column.name)
    return (
        _is_index(table, column)
        or bool({words[0], words[-1]} & _ID_WORDS)
        or bool(_RUN_TOGETHER_ID.fullmatch("".join(words)))
        or "".join(words) in _COUNTER_WORDS
    )


def _is_identifier(table: Table, column: Column) -> bool:
    named = _is_named_like_id(table, column)
    if not (named or column.position == 0) or column.n_numbers + column.n_texts == 0:
        return False
    if named and (column.n_texts or _is_index(table, column) or column.name.lower() == "id"):
        return True
    values = table.numbers(column)
    if not named:  # only a row number gives itself away
        counts = values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))
        return counts and len(values) >= 20 and sum(c.is_numeric for c in table.columns) > 1
    values = values[~np.isnan(values)]
    if np.any(values != np.round(values)):
        return False  # a measurement, such as a pipe's ID
    # A heading such as "NO" or "index" may as well be a measurement, whose values would repeat.
    weak = "".join(_words(column.name)) in _COUNTER_WORDS
    return not weak or len(np.unique(values)) == len(values)


def _merit_as_id(table: Table, column: Column) -> tuple[bool, bool]:
    """Of several identifiers, the row's own has no repeats; a named one beats a saved index."""
    sample = as_text(table.cells(column)[:10_000].combine_chunks())
    return len(sample.unique()) == len(sample), not _PANDAS_INDEX.fullmatch(column.name)


def _flaw(table: Table, column: Column) -> str | None:
    """Why a column makes no feature."""
    if column.n_numbers + column.n_texts == 0:
        return "empty"
    if not column.is_numeric:
        if column.is_date:
            return "date or time"
        if column.n_numbers and column.first_text:
            return f"numbers mixed with text such as {column.first_text.text[:20]!r}"
        return "text"
    if 2 * (column.n_numbers + column.n_texts) < table.n_rows:
        return "mostly empty"
    return "date or time" if _holds_date_numbers(table, column) else None


def _holds_date_numbers(table: Table, column: Column) -> bool:
    """Dates as 20240131, or as serial numbers under a heading that says so."""
    mean = column.total / column.n_numbers
    named = bool(_DATE_WORDS.intersection(_words(column.name)))
    if mean < 10_000 or not (named or 19_000_101 <= mean <= 21_001_231):
        return False
    values = table.numbers(column)
    values = values[~np.isnan(values)]
    month, day = values // 100 % 100, values % 100
    return named or bool(np.isin(month, range(1, 13)).all() and np.isin(day, range(1, 32)).all())
