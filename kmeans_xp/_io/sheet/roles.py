"""What each column is for: a feature, the identifier, the truth, or nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kmeans_xp._io.sheet import identifiers
from kmeans_xp._io.sheet.checks import check_encoding, check_filled, check_numbers, check_short_rows
from kmeans_xp._io.sheet.column import Column
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._io.text.file import TextFile
from kmeans_xp._runtime.arrays import HostArray

_DATE = "date or time"
_DATE_WORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dob"}
_LEAST_SERIAL_DATE = 10_000  # In a spreadsheet's count of days, the year 1927.
# These headings stand above dates only if the values would be the years 1982 to 2050.
_EVENT_WORDS = {"day", "joined", "created", "updated", "opened", "closed", "signup", "since"}
_RECENT = 30_000, 55_000


@dataclass(frozen=True)
class Request:
    """The columns that the user, or a model, has named."""

    id: str | None = None
    truth: str | None = None
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weights: str | None = None
    keep: Sequence[str] = ()
    """Columns to copy to the output. "*" stands for all."""
    columns_from: str = "--columns"
    keeps_text: bool = False
    """Whether the cells of every column of text will be wanted."""


@dataclass(frozen=True)
class Roles:
    features: list[Column]
    id: Column | None
    truth: Column | None
    weights: Column | None
    kept: list[Column]
    left_out: dict[str, str]  # name -> reason


def read_with_roles(sheet: Sheet, request: Request, progress: bool = False) -> Roles:
    """Check the names in `request`, read the sheet, and give each column its role."""
    named = {"--id": request.id, "--truth": request.truth, "--weights": request.weights}
    id_, truth, weights = (None if n is None else sheet.column(n, by) for by, n in named.items())
    chosen = lookup(sheet, request.columns, request.columns_from)
    keeps_all = any(name in ("*", "all") and not sheet.find(name) for name in request.keep)
    kept = sheet.columns if keeps_all else lookup(sheet, request.keep, "--keep")
    reasons = dict.fromkeys(lookup(sheet, request.ignore, "--ignore"), "--ignore")
    special = (weights, "--weights"), (id_, "identifier"), (truth, "--truth")
    reasons |= {column: reason for column, reason in special if column}
    for column in (c for c in chosen if c in reasons and c is not weights):
        raise ValueError(
            f"{column.name!r} cannot be both a feature ({request.columns_from}) "
            f"and left out ({reasons[column]})."
        )
    read_sheet(sheet, id_, [*kept, *filter(None, [truth])], request.keeps_text, progress)

    taken = {*chosen, *reasons}
    others = [column for column in sheet.columns if column not in taken]
    rest = f"not in {request.columns_from}" if chosen else None
    if not chosen and (chosen := _vector_column(sheet, others)):
        rest = "beside the vectors"
        sheet.notes.append(f"{chosen[0].name} holds vectors, so it is used alone (see --columns).")
    if weights in chosen:
        del reasons[weights]
    reasons |= {c: "lists" for c in others if sheet.holds_vectors(c) and c not in chosen}
    others = [column for column in others if not sheet.holds_vectors(column)]
    candidates = [
        column
        for column in identifiers.find_identifiers(sheet, others)
        if identifiers.is_named_like_id(sheet, column) or _flaw(sheet, column) != _DATE
    ]
    reasons |= dict.fromkeys(candidates, "identifier")
    for column in others:
        if reason := rest or _flaw(sheet, column):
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
    check_numbers(sheet, [*features, *filter(None, [weights])])
    check_filled(sheet, chosen)
    check_encoding(sheet, [*features, *kept])
    return Roles(features, id_, truth, weights, kept, left_out)


def read_sheet(
    sheet: Sheet, id_: Column | None, kept: list[Column], keeps_text: bool, progress: bool = False
) -> None:
    """Read the rows, keeping the cells of `kept` and of whatever may identify them."""
    source = sheet.source
    fractions = source.layout.fraction_columns if isinstance(source, TextFile) else set()
    named = [
        column
        for column in sheet.columns
        if column is id_
        or (
            identifiers.may_identify(sheet, column)
            and (column.position not in fractions or identifiers.is_named_like_id(sheet, column))
        )
    ]
    if isinstance(source, TextFile):
        # Where rows have ids, a row without even that is no record. Elsewhere it holds a place.
        ids = (c for c in named if c is id_ or identifiers.is_named_like_id(sheet, c))
        source.skips_empty_rows = any(column.position not in fractions for column in ids)
    texts = [c for c in sheet.columns if keeps_text and c.position not in sheet.source.numeric]
    sheet.read([*kept, *named, *texts], progress)
    check_short_rows(sheet)


def lookup(sheet: Sheet, lists: Sequence[str], asked_by: str) -> list[Column]:
    """Each entry is a name, or several with commas between them."""
    names = [
        name for entry in lists for name in ([entry] if sheet.find(entry) else entry.split(","))
    ]
    # A model's features emb[0], emb[1] and so on are all in the column emb.
    names = [name if sheet.find(name) else re.sub(r"\[\d+\]$", "", name) for name in names]
    return list(dict.fromkeys(sheet.column(name, asked_by) for name in names))


def _vector_column(sheet: Sheet, columns: list[Column]) -> list[Column]:
    """The one column of vectors, if there is one. Lists of whole numbers may be tags instead."""
    lists = [column for column in columns if sheet.holds_vectors(column) and column.n_numbers]
    found = [c for c in lists if pa.types.is_floating(sheet.cells(c).type.value_type)]
    found = found or [c for c in lists if _have_one_length(sheet.numbers(c))]
    if len(found) > 1:
        names = ", ".join(column.name for column in found)
        raise ValueError(f"several columns hold vectors: {names}. Choose with --columns.")
    return found


def _have_one_length(lengths: HostArray) -> bool:
    usual = np.nanmedian(lengths)
    return bool(usual > 1 and np.mean(lengths == usual) >= 0.9)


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
    if 2 * column.n_filled < sheet.n_rows - len(sheet.summary_rows):
        return "mostly empty"
    return _DATE if _holds_date_numbers(sheet, column) else None


def _holds_date_numbers(sheet: Sheet, column: Column) -> bool:
    """Dates as 20240131, or as serial numbers under a heading that says so."""
    if next(sheet.blocks([column]))[0, 0] < _LEAST_SERIAL_DATE:
        return False
    values = sheet.numbers(column)
    values = values[~np.isnan(values)]
    words = identifiers.words(column.name)
    if (
        _EVENT_WORDS.intersection(words)
        and _RECENT[0] <= values.min() <= values.max() <= _RECENT[1]
    ):
        return True
    if _DATE_WORDS.intersection(words):
        return bool(np.median(values) >= _LEAST_SERIAL_DATE)
    if not 19_000_101 <= values.min() <= values.max() <= 21_001_231:
        return False
    month, day = values // 100 % 100, values % 100
    return bool(np.isin(month, range(1, 13)).all() and np.isin(day, range(1, 32)).all())
