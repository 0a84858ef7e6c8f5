"""Where the table lies in a text file: its delimiter, header and first row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from kmeans_xp._io.source import TooWideError
from kmeans_xp._io.text.numbers import MISSING, PLAIN_NUMBER, VECTOR, is_number, marks_of
from kmeans_xp._io.text.parser import Dialect, parse_rows

REMARKS = ("#", "```", "\x1a")
"""How a comment, a code fence or an end-of-file mark starts."""
_DELIMITERS = "\t;|, "  # on a tie the earlier wins: commas and spaces also occur inside cells
_TELLING_COLUMNS = 2000  # Further ones tell no more about the delimiter or the header.
_FRACTION = re.compile(r"-?\d*[.,]0*[1-9][-+e\d]*")
_UNIT = re.compile(r"[(\[].*[)\]]|-")


@dataclass(frozen=True)
class Record:
    """One row of a text file, and the lines it spans, counted from 1."""

    line: int
    last_line: int
    cells: list[str]

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class TextLayout:
    dialect: Dialect
    header: list[str] | None
    has_row_names: bool
    """Whether the first column has no heading, as R writes its row names."""
    width: int
    n_used_columns: int
    """The width, less the empty columns that delimiters at the end of each line make."""
    plain_columns: list[int]
    """Those that start with numbers as programs write them, with decimal points."""
    fraction_columns: set[int]
    """Those that start with numbers that are not all whole."""
    vector_columns: list[int]
    """Those with cells such as ``[0.5, 1.2]``."""
    skipped_lines: int
    """Everything above the rows."""
    ignored_lines: list[int]
    """The titles and units among them."""


def find_layout(
    lines: Sequence[bytes], delimiter: str | None, header_line: int | None
) -> TextLayout:
    """Work out a file's layout from its first lines. A `header_line` of 0 means no header."""
    guessed, text = delimiter is None, b"".join(lines)
    delimiter, rows = _best_cut(text, delimiter or _DELIMITERS)
    if not rows:
        raise ValueError("the file is empty.")
    body = _body(rows)
    width = _usual_width(body)
    if guessed and width == 1:
        delimiter = ";"  # any mark that a lone number cannot hold
    if header_line is None and width == 2 and _is_one_column_from_r(rows, lines):
        header_line = 1
    header, data = _split(rows, body, header_line)
    if not data:
        raise ValueError("the file has a header but no rows.")
    first = data[0].line
    above = [row for row in rows if row.line < first]
    names = None if header is None else _names(header, width)
    quoted = lines[first - 1].lstrip().startswith(b'"')
    has_row_names = names is not None and _lacks_first_name(names, data, delimiter, quoted)
    if guessed and width == 2 and delimiter in ", " and header is None and above:
        _refuse_split_numbers(data, delimiter)
    names = ["", *names] if names and has_row_names else names
    width = max(len(names), min(width, len(data[0].cells))) if names else _usual_width(data)
    n_used = _count_used(names, data, width)
    unpadded = _records(b"".join(lines[first - 1 : first + 4]), Dialect(delimiter, padded=False))
    return TextLayout(
        dialect=Dialect(delimiter, padded=delimiter == " " or _is_padded(unpadded)),
        header=names and names + [""] * (width - len(names)),
        has_row_names=has_row_names,
        width=width,
        n_used_columns=n_used,
        plain_columns=_plain_columns(_few(data), n_used, delimiter),
        fraction_columns={
            j for row in _few(data) for j, cell in enumerate(row.cells) if _FRACTION.fullmatch(cell)
        },
        vector_columns=_vector_columns(_few(data), width),
        skipped_lines=above[-1].last_line if above else 0,
        ignored_lines=[row.line for row in above if row is not header],
    )


def _records(text: bytes, dialect: Dialect) -> list[Record]:
    """The rows that are not wholly empty."""
    if not text.strip():
        return []
    rows = parse_rows(text, 1, dialect, width=1)
    firsts, lines = rows.columns[0].to_pylist(), rows.lines.tolist()
    cells = ([first, *rows.surplus.get(i, [])] for i, first in enumerate(firsts))
    return [
        Record(line, following - 1, row)
        for (line, following), row in zip(pairwise(lines), cells, strict=True)
        if any(map(str.strip, row))
    ]


def _best_cut(text: bytes, delimiters: str) -> tuple[str, list[Record]]:
    """The likeliest of these delimiters, and the rows as it cuts them."""
    cuts, too_wide = {}, None
    for delimiter in delimiters:
        try:
            if delimiter.encode() in text or delimiter == delimiters[0]:
                cuts[delimiter] = _records(text, Dialect(delimiter, padded=True))
        except TooWideError as error:  # Perhaps only the spaces in a long text.
            too_wide = too_wide or error
    merits = {delimiter: _merit(rows) for delimiter, rows in cuts.items()}
    if too_wide and not any(any(merit[:3]) for merit in merits.values()):
        raise too_wide
    best = max(merits, key=merits.__getitem__)
    return best, cuts[best]


def _is_remark(record: Record) -> bool:
    first, *others = record.cells
    return not others and first.startswith(REMARKS) and (first != "#" or record.line > 1)


def _body(rows: list[Record]) -> list[Record]:
    """Rows that are taken to be data, whatever stands above them."""
    rows = [row for row in rows if not _is_remark(row)] or rows
    return rows[len(rows) // 2 :]


def _few(rows: list[Record]) -> list[Record]:
    """As many rows as it takes to tell numbers from words: fewer where they are wide."""
    return rows[: 4 if rows and len(rows[0].cells) > 200 else 20]


def _usual_width(rows: list[Record]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _merit(rows: list[Record]) -> tuple[bool, bool, int, bool]:
    """The right delimiter cuts every row alike and lays bare the most numbers.

    `csv.Sniffer` only counts characters, and so cuts ``1,5;2,5`` at the commas.
    """
    body = _few(_body(rows))
    if not body or (width := _usual_width(body)) == 1:
        return False, False, 0, False
    cells = [
        cell for row in body if len(row.cells) == width for cell in row.filled[:_TELLING_COLUMNS]
    ]
    n_numbers = sum(map(is_number, cells))
    even = all(len(row.cells) == width for row in rows)
    return n_numbers == len(cells), even and n_numbers > 0, n_numbers, True


def _is_word(cell: str) -> bool:
    return cell.strip().lower() not in MISSING and not is_number(cell)


def _pick(row: Record, columns: Sequence[int]) -> list[str]:
    return [row.cells[j].strip() if j < len(row.cells) else "" for j in columns]


def _split(
    rows: list[Record], body: list[Record], header_line: int | None
) -> tuple[Record | None, list[Record]]:
    """The header, if there is one, and the rows of data."""
    width = _usual_width(body)
    every = range(min(width, _TELLING_COLUMNS))
    by_column = zip(*(_pick(row, every) for row in _few(body)), strict=True)
    numeric = [
        j
        for j, cells in enumerate(by_column)
        if sum(map(is_number, cells)) >= max(1, sum(map(_is_word, cells)))
    ]
    if header_line is None:
        header = _find_header(rows, body, numeric) if numeric else rows[0]
    else:
        header = next((row for row in rows if row.line == header_line), None)
        if header is None and header_line:
            raise ValueError(f"--header {header_line}: no names on that line of the file's start.")
    if header is None:
        start = next((i for i, row in enumerate(rows) if not _is_title(row, width)), 0)
        return None, rows[start:]
    data = [row for row in rows if row.line > header.line]
    return header, data[1:] if data and _is_units(data[0], numeric) else data


def _is_one_column_from_r(rows: list[Record], lines: Sequence[bytes]) -> bool:
    """Whether a lone quoted heading, which might pass for a title, stands above row names."""
    is_lone = len(rows) > 1 and len(rows[0].cells) == 1 and not _is_word(rows[1].cells[-1])
    return is_lone and all(line.startswith(b'"') for line in lines[:2])


def _is_title(row: Record, width: int) -> bool:
    lone_word = width > 1 and len(row.filled) == 1 and _is_word(row.filled[0])
    short = 2 * len(row.cells) <= width and _is_word(row.filled[0])
    return lone_word or short or row.cells[0].startswith(("# ", "```"))


def _is_units(row: Record, numeric: list[int]) -> bool:
    """Units stand under the number columns. A row of data would fill the others, too."""
    units = _pick(row, numeric)
    if not any(units) or any(map(is_number, row.cells)):
        return False
    if all(_UNIT.fullmatch(cell) for cell in row.filled):
        return True
    n_filled = min(len(row.filled), _TELLING_COLUMNS)
    return len(set(filter(_is_word, units))) > 1 and n_filled <= len(numeric)


def _find_header(rows: list[Record], body: list[Record], numeric: list[int]) -> Record | None:
    width = _usual_width(body)
    if _heads_an_index(rows[0], body):
        return rows[0]
    above: list[Record] = []
    first, *later = ({cell.lower() for cell in _pick(row, numeric)} for row in _few(rows))
    if first - {""} == {"na"} and not any("na" in cells for cells in later):  # Sodium, perhaps.
        raise _names_or_data(rows[0])
    for row in rows:
        if _is_remark(row) or 2 * len(row.filled) <= len(body[0].filled):
            continue
        cells = _pick(row, numeric)
        n_numbers, n_words = sum(map(is_number, cells)), sum(map(_is_word, cells))
        if n_words > n_numbers:
            above.append(row)
        elif n_numbers:
            break
    # Titles and group names stand above the header, with fewer names; units stand below it.
    names = above[:1] + [row for row in above[1:] if not _is_units(row, numeric)]
    if len(names) > 1 and not _is_title(names[0], width) and _fits_body(names[-1], body, numeric):
        names = names[:1]
    if names:
        return max(reversed(names), key=lambda row: len(set(row.filled)))
    return row if _numbers_are_names(row, body, numeric) else None


def _heads_an_index(row: Record, body: list[Record]) -> bool:
    """Whether a row is ``,name`` or ``,0,1``, as pandas writes above an index."""
    first, *names = row.cells
    if first or len(row.cells) != _usual_width(body) or not all(other.cells[0] for other in body):
        return False
    return names == [str(j) for j in range(len(names))] or (len(names) == 1 and _is_word(*names))


def _fits_body(row: Record, body: list[Record], numeric: list[int]) -> bool:
    """Whether a row of words may be data with stray cells, which must not pass for a header."""
    if len(numeric) > 2 and len(set(_pick(row, numeric))) == len(numeric):
        return False
    return len(row.filled) >= len(body[0].filled) and len(row.cells) == len(body[0].cells)


def _numbers_are_names(row: Record, body: list[Record], numeric: list[int]) -> bool:
    """Whether a first row that holds numbers is a header, such as ``0,1,2`` or ``id,2020,2021``."""
    cells = _pick(row, numeric)
    numbers = [cell for cell in cells if is_number(cell)]
    others = [_pick(other, numeric) for other in body if other is not row]
    stands_out = _count_up(numbers) and not any(map(_count_up, others))
    from_zero = stands_out and numbers == [str(j) for j in range(len(numbers))]
    years = stands_out and 1900 <= int(numbers[0]) <= int(numbers[-1]) <= 2100
    fractions = not all(cell.isdecimal() for other in others for cell in other if cell)
    if years or (from_zero and fractions) or (stands_out and len(numbers) >= 5 - from_zero):
        return True
    if any(map(_is_word, cells)) or from_zero or row.cells[0].strip().lower() == "id":
        raise _names_or_data(row)
    return False


def _names_or_data(row: Record) -> ValueError:
    return ValueError(
        f"line {row.line} could be column names or data. "
        f"Pass --header {row.line} for names, or --header none for data."
    )


def _count_up(cells: list[str]) -> bool:
    """Whether cells are whole numbers that rise in equal steps."""
    if len(cells) < 2 or not all(map(str.isdecimal, cells)):
        return False
    steps = {b - a for a, b in pairwise(map(int, cells))}
    return steps == {1} or (len(cells) >= 5 and len(steps) == 1 and min(steps) > 0)


def _names(header: Record, width: int) -> list[str]:
    names = list(header.cells)
    if names[0] == "#" and len(names) > width:  # as numpy.savetxt writes a header
        del names[0]
    names[0] = names[0].removeprefix("# ")
    while len(names) > width and not names[-1].strip():
        names.pop()
    return names


def _lacks_first_name(names: list[str], data: list[Record], delimiter: str, quoted: bool) -> bool:
    """Whether every row has one cell more than the header, because it starts with its own name."""
    rows = [row.cells for row in data if not _is_remark(row)]
    if {len(row) for row in rows} != {len(names) + 1} or not any(row[-1].strip() for row in rows):
        return False
    if delimiter in "\t " or quoted:
        return True
    firsts = [row[0] for row in rows]
    # Between commas, the spare cell might also be the decimals of a number.
    has_points = delimiter != "," or any("." in cell for row in rows for cell in row[1:])
    are_names = all(map(_is_word, firsts)) or _count_up(firsts)
    return has_points and are_names and len(set(firsts)) == len(firsts)


def _count_used(names: list[str] | None, data: list[Record], width: int) -> int:
    """A last column that has no name, and no cell in rows of the right length, is not used.

    Nor is one that few rows fill, whose cells may have shifted, unless there is no header and
    those rows are complete.
    """
    even = [row.cells for row in data if len(row.cells) == width]
    n_named = max((j + 1 for j, name in enumerate(names or []) if name.strip()), default=1)
    if names and len(names) < width:  # Cells under no heading at all have strayed.
        return len(names)
    while width > n_named:
        filled = [cells for cells in even if cells[width - 1].strip()]
        if 4 * len(filled) > len(even) or (not names and any(map(all, filled))):
            break
        width -= 1
    return width


def _plain_columns(rows: list[Record], width: int, delimiter: str) -> list[int]:
    columns = list(zip(*(_pick(row, range(width)) for row in rows), strict=True))
    if any("," in cell and is_number(cell) for cells in columns for cell in cells):
        return []
    proofs = ([*marks_of(cell)] == ["."] for cells in columns for cell in cells)
    if delimiter not in ", " and not any(proofs):
        return []
    return [
        j
        for j, cells in enumerate(columns)
        if any(cells) and all(PLAIN_NUMBER.fullmatch(c) or c in ("", "NA") for c in cells)
    ]


def _vector_columns(rows: list[Record], width: int) -> list[int]:
    def are_vectors(cells: Sequence[str]) -> bool:
        vectors = [cell for cell in cells if cell[:1] == "[" and re.match(VECTOR, cell)]
        return 2 * len(vectors) > sum(map(bool, cells)) and "." in "".join(vectors)

    columns = zip(*(_pick(row, range(width)) for row in rows), strict=True)
    return [j for j, cells in enumerate(columns) if are_vectors(cells)]


def _refuse_split_numbers(data: list[Record], delimiter: str) -> None:
    if all(is_number(delimiter.join(row.cells)) for row in data):
        raise ValueError(
            f"line {data[0].line}, {delimiter.join(data[0].cells)!r}, could be one number or two. "
            f"Pass --delimiter ';' for one, or --delimiter {delimiter!r} for two."
        )


def _is_padded(rows: list[Record]) -> bool:
    later = [cell for row in rows for cell in row.cells[1:] if cell]
    return 2 * sum(cell.startswith(" ") for cell in later) > len(later)
