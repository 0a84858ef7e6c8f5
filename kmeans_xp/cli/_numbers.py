"""Numbers as people write them: ``1.234,5``, ``$1,200``, ``(35)``, ``12 %``."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Cells = Any  # a pyarrow array of strings

MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "\\n",
    "?",
    ".",
    "-",
    "--",
)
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
_COMPILED = [re.compile(pattern) for pattern in _PATTERNS.values()]


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    cell = unicodedata.normalize("NFKC", cell).strip()
    return any(pattern.match(cell) for pattern in _COMPILED)


def holds(cells: Cells, characters: bytes) -> bool:
    """A quick test of the whole buffer: False means that no cell has any of `characters`."""
    data = cells.buffers()[2]
    text = b"" if data is None else data.to_pybytes()
    return any(character in text for character in characters)


def decimal_mark(cells: Cells) -> tuple[str | None, int | None]:
    """The decimal mark that `cells` prove, or else the first cell that two marks read apart."""
    if not holds(cells, b".,"):
        return None, None
    for part in (cells[:100], cells):
        part = _tidy(part)
        point, comma = (_mask(pc.match_substring_regex(part, _PATTERNS[mark])) for mark in ".,")
        if point.sum() != comma.sum():
            return ("." if point.sum() > comma.sum() else ","), None
    either = np.flatnonzero(point & comma & _mask(pc.match_substring_regex(part, r"[.,]\d")))
    return None, (int(either[0]) if len(either) else None)


def is_missing(cells: Cells, na: Sequence[str]) -> NDArray[np.bool_]:
    """Which cells are null, blank, a usual word for "missing", or one of `na`."""
    words = pa.array([*MISSING, *(word.strip().lower() for word in na), None], pa.string())
    return _mask(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), words))


def parse(
    cells: Cells, decimal: str, na: Sequence[str] = ()
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Each cell's value (NaN where it has none), and which cells are text."""
    no_text = np.zeros(len(cells), dtype=bool)
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return floats(cells), no_text
    missing = is_missing(cells, na)
    if missing.any():  # `if_else` would garble a sliced array in older releases of Arrow
        cells = cells.take(pa.array(np.arange(len(cells)), mask=missing))
    if decimal == "." or not holds(cells, b"."):
        with suppress(pa.ArrowInvalid):
            return floats(pc.replace_substring(cells, decimal, ".")), no_text
    values = _parse_formatted(cells, decimal)
    return values, np.isnan(values) & ~missing


def floats(column: Any) -> NDArray[np.float64]:
    """An Arrow column as float64, with NaN for null."""
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _parse_formatted(cells: Cells, decimal: str) -> NDArray[np.float64]:
    parts = pc.extract_regex(_tidy(cells), _PATTERNS[decimal])
    before, digits, after = parts.flatten()
    digits = pc.replace_substring_regex(digits, rf"[^-+\deE{decimal}]", "")
    values = floats(pc.replace_substring(digits, decimal, "."))
    around = pc.binary_join_element_wise(before, after, "")
    negative = _mask(pc.match_substring_regex(around, rf"[-{_MINUS}]|\(.*\)"))
    percent = _mask(pc.match_substring(after, "%"))
    return np.where(negative, -values, values) / np.where(percent, 100, 1)


def _tidy(cells: Cells) -> Cells:
    """Turn full-width digits and no-break spaces into plain ones, and trim."""
    return pc.utf8_trim_whitespace(pc.utf8_normalize(cells, "NFKC"))


def _mask(flags: Any) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))
