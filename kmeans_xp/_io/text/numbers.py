"""Numbers as people write them: ``1.234,5``, ``$1,200``, ``(35)``, ``12 %``."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kmeans_xp._io.arrow import as_floats, has_any_byte

Cells = Any  # a pyarrow array of strings

_MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none")
MISSING = (*_MISSING_WORDS, "", "\\n", "?", ".", "-", "--")
_FLOAT = r"(?:-?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan)"
VECTOR = rf"^\[\s*{_FLOAT}(?:[,\s]+{_FLOAT})*\s*\]$"
"""A list as Python, JSON or NumPy writes it."""
PLAIN_NUMBER = re.compile(r" *-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)? *")
_MINUS = "\N{MINUS SIGN}\N{EN DASH}"


def _pattern(decimal: str) -> str:
    """A regular expression, valid in both Python and Arrow, for one decimal mark."""
    group = "[" + {".": ",", ",": "."}[decimal] + " '\N{RIGHT SINGLE QUOTATION MARK}]"
    fraction = rf"(?:[{decimal}]\d+|\.)?"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{group}\d{{3}})+{fraction}"
    digits = rf"{grouped}|(?:\d+{fraction}|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    currency = "(?:R?[$€£¥₹₩₽])?"
    return (
        rf"^(?P<before>\(?[-+{_MINUS}]?{currency} ?[-(]?)(?P<digits>{digits})"
        rf"(?P<after> ?%?{currency}[-)]?)$"
    )


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
_COMPILED = {decimal: re.compile(pattern) for decimal, pattern in _PATTERNS.items()}
_TELLING_CELLS, _MANY_CELLS = 8, 5000


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(PLAIN_NUMBER.fullmatch(cell)) or any(marks_of(cell))


def marks_of(cell: str) -> Iterator[str]:
    """The decimal marks under which a cell is a number."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    return (decimal for decimal, pattern in _COMPILED.items() if pattern.match(cell))


def decimal_mark(cells: Cells) -> tuple[str | None, int | None]:
    """The decimal mark that `cells` prove, or else the first cell that two marks read apart."""
    if not has_any_byte(cells, b".,"):
        return None, None
    # The first cells mostly tell, and sooner than Arrow could compile the patterns.
    marks = [mark for cell in cells[:_TELLING_CELLS].to_pylist() for mark in marks_of(cell or "")]
    lead = marks.count(".") - marks.count(",")
    if abs(lead) < _TELLING_CELLS // 2:
        cells = _tidy(cells)
        point, comma = (as_mask(pc.match_substring_regex(cells, _PATTERNS[mark])) for mark in ".,")
        lead = int(point.sum()) - int(comma.sum())
    if lead:
        return ("." if lead > 0 else ","), None
    either = np.flatnonzero(point & comma)
    first = pc.index(pc.match_substring_regex(cells.take(either), r"[.,]\d"), True).as_py()
    return None, (int(either[first]) if first >= 0 else None)


def is_missing(cells: Cells, na: Sequence[str]) -> NDArray[np.bool_]:
    """Which cells are null, blank, a usual word for "missing", or one of `na`."""
    words = [*MISSING, *(word.strip().lower() for word in na)]
    lower = pc.ascii_lower if "".join(words).isascii() else pc.utf8_lower
    listed = pa.array([*words, None], pa.string())
    return as_mask(pc.is_in(lower(pc.utf8_trim_whitespace(cells)), listed))


def has_no_number(cells: Cells) -> bool:
    return not any(pc.match_substring_regex(_tidy(cells), _PATTERNS[m]).true_count for m in ".,")


def parse(
    cells: Cells, decimal: str, na: Sequence[str] = ()
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each cell's value (NaN where it has none), and which cells are text."""
    no_text = np.zeros(len(cells), dtype=bool)
    if (values := _parse_plain(cells, decimal)) is not None:
        return values, no_text
    missing = is_missing(cells, na)
    present = null_unless(cells, ~missing) if missing.any() else None
    if present is not None and (values := _parse_plain(present, decimal)) is not None:
        return values, no_text
    cells = _tidy(cells)
    numeric = as_mask(pc.match_substring_regex(cells, _PATTERNS[decimal])) & ~missing
    values = np.full(len(cells), np.nan)
    values[numeric] = _parse_formatted(cells.filter(numeric), decimal)
    return values, ~(numeric | missing)


def parse_vectors(cells: Cells) -> tuple[Any, NDArray[np.bool_]]:
    """The cells as lists of floats (null where there is none), and which cells are other text."""
    is_vector = as_mask(pc.match_substring_regex(cells, VECTOR))
    inner = pc.ascii_trim(null_unless(cells, is_vector), "[] \r\n")
    lists = pc.ascii_split_whitespace(pc.replace_substring(inner, ",", " "))
    return lists.cast(pa.list_(pa.float64())), ~is_vector & ~is_missing(cells, ())


def _parse_plain(cells: Cells, decimal: str) -> NDArray[np.float64] | None:
    """The values, unless a cell is more than digits, a sign, a mark and an exponent."""
    if decimal == ",":
        if has_any_byte(cells, b"."):
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        if len(cells) > _MANY_CELLS:  # Arrow words a complaint for every cell before it gives up
            as_floats(cells[:_TELLING_CELLS])
        return as_floats(cells)
    except pa.ArrowInvalid:
        return None


def null_unless(cells: Cells, kept: NDArray[np.bool_]) -> Cells:
    """With null for the others. `if_else` would garble a sliced array in older Arrow releases."""
    return cells.take(pa.array(np.arange(len(cells)), mask=~kept))


def _parse_formatted(cells: Cells, decimal: str) -> NDArray[np.float64]:
    parts = pc.extract_regex(cells, _PATTERNS[decimal])
    before, digits, after = parts.flatten()
    digits = pc.replace_substring_regex(digits, rf"[^-+\deE{decimal}]", "")
    values = as_floats(pc.replace_substring(digits, decimal, "."))
    around = pc.binary_join_element_wise(before, after, "")
    negative = as_mask(pc.match_substring_regex(around, rf"[-{_MINUS}]|\(.*\)"))
    percent = as_mask(pc.match_substring(after, "%"))
    return np.where(negative, -values, values) / np.where(percent, 100, 1)


def _tidy(cells: Cells) -> Cells:
    """Turn full-width digits and no-break spaces into plain ones, and trim."""
    if pc.string_is_ascii(cells).false_count:
        cells = pc.utf8_normalize(cells, "NFKC")
    return pc.utf8_trim_whitespace(cells)


def as_mask(flags: Any) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))
