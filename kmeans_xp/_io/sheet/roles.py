"""What each column is for: a feature, the identifier, the truth, or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmeans_xp._io.sheet import identifiers
from kmeans_xp._io.sheet.checks import check_numbers, check_short_rows
from kmeans_xp._io.sheet.column import Column
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.text.file import TextFile

_DATE = "date or time"
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob"}
_LEAST_SERIAL_DATE = 10_000  # In a spreadsheet's count of days, the year 1927.


@dataclass(frozen=True)
class Request:
    """The columns that the user, or a model, has named."""

    id: str | None = None
    truth: str | None = None
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    columns_from: str = "--columns"
    keeps_text: bool = False
    """Whether the cells of every column of text will be wanted."""


@dataclass(frozen=True)
class Roles:
    features: list[Column]
    id: Column | None
    truth: Column | None
    left_out: dict[str, str]  # name -> reason


def read_with_roles(sheet: Sheet, request: Request, progress: bool = False) -> Roles:
    """Check the names in `request`, read the sheet, and give each column its role."""
    id_ = sheet.column(request.id, "--id") if request.id is not None else None
    truth = sheet.column(request.truth, "--truth") if request.truth is not None else None
    chosen = lookup(sheet, request.columns, request.columns_from)
    reasons = dict.fromkeys(lookup(sheet, request.ignore, "--ignore"), "--ignore")
    reasons |= {c: reason for c, reason in ((id_, "identifier"), (truth, "--truth")) if c}
    for column in filter(reasons.__contains__, chosen):
        raise ValueError(
            f"{column.name!r} cannot be both a feature ({request.columns_from}) "
            f"and left out ({reasons[column]})."
        )
    read_sheet(sheet, id_, [truth] if truth else [], request.keeps_text, progress)

    taken = {*chosen, *reasons}
    others = [column for column in sheet.columns if column not in taken]
    candidates = [
        column
        for column in identifiers.find_identifiers(sheet, others)
        if identifiers.is_named_like_id(sheet, column) or _flaw(sheet, column) != _DATE
    ]
    reasons |= dict.fromkeys(candidates, "identifier")
    for column in others:
        if reason := f"not in {request.columns_from}" if chosen else _flaw(sheet, column):
            reasons.setdefault(column, reason)
    first = sheet.columns[0]
    holds_names = first in others and first.n_texts > first.n_numbers and not first.is_date
    id_ = id_ or identifiers.choose_id(sheet, [*candidates, *[first] * holds_names])
    reasons |= {id_: "identifier"} if id_ else {}
    left_out = {column.name: reasons[column] for column in sheet.columns if column in reasons}
    features = chosen or [column for column in others if column not in reasons]
    if not features:
        found = ", ".join(f"{name} ({reason})" for name, reason in list(left_out.items())[:8])
        raise ValueError(f"no column of numbers is left to cluster. Left out: {found}.")
    check_numbers(sheet, features)
    return Roles(features, id_, truth, left_out)


def read_sheet(
    sheet: Sheet, id_: Column | None, kept: list[Column], keeps_text: bool, progress: bool = False
) -> None:
    """Read the rows, keeping the cells of `kept` and of whatever may identify them."""
    named = [c for c in sheet.columns if c is id_ or identifiers.may_identify(sheet, c)]
    if isinstance(sheet.source, TextFile):
        # Where rows have ids, a row without even that is no record. Elsewhere it holds a place.
        has_ids = any(c is id_ or identifiers.is_named_like_id(sheet, c) for c in named)
        sheet.source.skips_empty_rows = has_ids
    texts = [c for c in sheet.columns if keeps_text and c.position not in sheet.source.numeric]
    sheet.read([*kept, *named, *texts], progress)
    check_short_rows(sheet)


def lookup(sheet: Sheet, lists: Sequence[str], asked_by: str) -> list[Column]:
    """Each entry is a name, or several with commas between them."""
    names = [
        name for entry in lists for name in ([entry] if sheet.find(entry) else entry.split(","))
    ]
    return list(dict.fromkeys(sheet.column(name, asked_by) for name in names))


def _flaw(sheet: Sheet, column: Column) -> str | None:
    """Why a column makes no feature."""
    if column.n_filled == 0:
        return "empty"
    if not column.is_numeric:
        if column.is_date:
            return _DATE
        if column.n_numbers and column.first_text:
            return f"numbers mixed with text such as {column.first_text.text[:20]!r}"
        return "text"
    if 2 * column.n_filled < sheet.n_rows:
        return "mostly empty"
    return _DATE if _holds_date_numbers(sheet, column) else None


def _holds_date_numbers(sheet: Sheet, column: Column) -> bool:
    """Dates as 20240131, or as serial numbers under a heading that says so."""
    if next(sheet.blocks([column]))[0, 0] < _LEAST_SERIAL_DATE:
        return False
    values = sheet.numbers(column)
    values = values[~np.isnan(values)]
    if _DATE_WORDS.intersection(identifiers.words(column.name)):
        return bool(np.median(values) >= _LEAST_SERIAL_DATE)
    if not 19_000_101 <= values.min() <= values.max() <= 21_001_231:
        return False
    month, day = values // 100 % 100, values % 100
    return bool(np.isin(month, range(1, 13)).all() and np.isin(day, range(1, 32)).all())
