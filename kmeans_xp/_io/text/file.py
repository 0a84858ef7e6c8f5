"""A delimited text file, read in batches."""

import codecs
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_xp._extras import require
from kmeans_xp._io.ahead import map_ahead
from kmeans_xp._io.source import ReadOptions, SheetBatch, SheetSource, first_bytes
from kmeans_xp._io.text.layout import REMARKS, find_layout
from kmeans_xp._io.text.numbers import as_mask, is_number
from kmeans_xp._io.text.parser import ParsedRows, check_quotations, open_quotation, parse_rows
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.threads import default_thread_count

MAX_LINE_BYTES = 2**24
# Smaller blocks stay in the cache, but each column of a block has a fixed cost.
_LEAST_BLOCK_BYTES, _BLOCK_BYTES, _COLUMN_BYTES = 2**21, 2**24, 2**16
# The layout is worked out from this many lines: the fewer where they are long.
_FEWEST_LINES, _MOST_LINES, _SAMPLE_BYTES = 30, 200, 2**16
# Short rows are filled with blanks, and a block's rows must not grow without bound that way.
_MOST_BLOCK_CELLS = 2**26
_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{b"BZh%d1AY&" % level: "bz2" for level in range(1, 10)},
}
_ENCODINGS = [
    *("ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp874", "cp932", "gb18030", "cp949", "cp950", *(f"cp{page}" for page in range(1250, 1257))),
]
# On tables of names in seven code pages, chardet's wrong guesses all scored less than this.
_SURE_CONFIDENCE = 0.04


class TextFile(SheetSource):
    typed_decimal, may_end_in_totals = ".", True
    is_code_page_unsure = False
    skips_empty_rows = False
    """Whether a row of nothing but delimiters is a spacer. Below the last row it always is."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path, start = path, first_bytes(path)
        self._compression = next((c for m, c in _COMPRESSIONS.items() if start.startswith(m)), None)
        self._encoding = options.encoding or self._detect_encoding()
        sample = self._first_lines(options.header_line or 0)
        self.layout = layout = find_layout(sample, options.delimiter, options.header_line)
        self.header, self.width = layout.header, layout.width
        self.index_names = ["Unnamed: 0"] if layout.has_row_names else []
        self.numeric = set(() if options.decimal == "," else layout.plain_columns)
        self.vectors = set(layout.vector_columns)
        self._lines: list[HostArray] = []
        self._n_cells: list[HostArray] = []
        self.notes: list[str] = []
        if not (options.encoding or self._encoding.startswith("utf")):
            self.notes.append(f"The text is not UTF-8; read as {self._encoding} (see --encoding).")
        if layout.ignored_lines:
            lines = ", ".join(map(str, layout.ignored_lines))
            self.notes.append(f"Skipped as titles or units: line {lines} (see --header).")

    def batches(self, verbatim: Collection[int]) -> Iterator[SheetBatch]:
        return self._batches(set(self.numeric) - set(verbatim))

    def place(self, row: int) -> str:
        return f"line {np.concatenate(self._lines)[row]}"

    @property
    def n_cells(self) -> HostArray:
        """How many cells each row's line has, once all have been read."""
        return np.concatenate(self._n_cells)

    def check_letters(self, texts: Iterable[str]) -> None:
        """Refuse text that the commonest code page reads otherwise, or reads as no word."""
        for text in texts:
            western = text.encode(self._encoding, "replace").decode("cp1252", "replace")
            if western != text or re.search(r"[^\0-\x7f]{4}", text):
                rival = "another" if western == text else f"cp1252, which gives {western[:40]!r}"
                raise ValueError(
                    f"the text is not UTF-8. Its code page could be {self._encoding}, which gives "
                    f"{text[:40]!r}, or {rival}. Name it with --encoding."
                )

    def _open(self) -> Any:
        return pa.input_stream(self._path, compression=self._compression)

    def _detect_encoding(self) -> str:
        with self._open() as stream:
            found = require("chardet", "cli").detect(
                stream.read(_BLOCK_BYTES), max_bytes=_BLOCK_BYTES, include_encodings=_ENCODINGS
            )
        if found["encoding"] is None:
            raise ValueError("this is not text in a known encoding. Name one with --encoding.")
        self.is_code_page_unsure = found["confidence"] < _SURE_CONFIDENCE
        return codecs.lookup(found["encoding"]).name.replace("ascii", "utf-8")

    def _blocks(self, size: int) -> Iterator[bytes]:
        """Whole lines in UTF-8. Arrow's own streaming reader would run far ahead in memory."""
        try:
            with pa.transcoding_input_stream(self._open(), self._encoding, "utf-8") as stream:
                rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
                while more := stream.read(size):
                    # A last carriage return may be half of a line's end.
                    if end := more.rfind(b"\n") + 1 or more.rfind(b"\r", 0, -1) + 1:
                        yield _valid(rest + memoryview(more)[:end])
                        rest = b""
                    if len(rest := rest + more[end:]) > MAX_LINE_BYTES:
                        raise ValueError(f"a line is over the limit of {MAX_LINE_BYTES >> 20} MiB.")
            if rest:
                yield _valid(rest if rest.endswith(b"\n") else rest + b"\n")
        except UnicodeError:
            message = f"the text is not all {self._encoding}. Name its encoding with --encoding."
            raise ValueError(message) from None

    def _first_lines(self, header_line: int) -> list[bytes]:
        lines: list[bytes] = []
        n_bytes = 0
        for block in self._blocks(_SAMPLE_BYTES):
            lines += block.splitlines(keepends=True)
            n_bytes += len(block)
            n_rows = len(lines) - header_line
            if n_rows >= _FEWEST_LINES or (n_rows >= 4 and n_bytes > 16 * _SAMPLE_BYTES):
                break
        return lines[: header_line + _MOST_LINES]

    def _batches(self, numeric: set[int]) -> Iterator[SheetBatch]:
        waiting: list[HostArray] = []  # Lines of empty rows, which count only if more rows follow.
        for text, rows in self._parsed_blocks(numeric):
            is_row, is_empty = self._sort_rows(text, rows)
            lines, filled = rows.lines[:-1], np.flatnonzero(is_row & ~is_empty)
            end = filled[-1] + 1 if len(filled) else 0
            if end:
                for empty in filter(len, waiting):
                    blanks = [pa.repeat("", len(empty))] * self.width
                    yield self._batch(blanks, empty, np.full(len(empty), self.width))
                kept = slice(end) if is_row[:end].all() else np.flatnonzero(is_row[:end])
                columns = [c[kept] if type(kept) is slice else c.take(kept) for c in rows.columns]
                yield self._batch(columns, lines[kept], rows.n_cells[kept])
                waiting = []
            waiting.append(lines[end:][is_row[end:]])

    def _batch(self, columns: list[Any], lines: HostArray, n_cells: HostArray) -> SheetBatch:
        self._lines.append(lines)
        self._n_cells.append(n_cells.astype(np.int32))
        return SheetBatch(len(lines), dict(enumerate(columns)))

    def _parsed_blocks(self, numeric: set[int]) -> Iterator[tuple[bytes, ParsedRows]]:
        def parse(text: bytes) -> ParsedRows | None:
            most_lines = _MOST_BLOCK_CELLS // self.width
            if len(text) > most_lines and _count_lines(text) > most_lines:
                return None
            return parse_rows(text, 0, self.layout.dialect, self.width, numeric)

        line, rest = self.layout.skipped_lines + 1, b""
        size = min(_BLOCK_BYTES, max(_LEAST_BLOCK_BYTES, _COLUMN_BYTES * self.width))
        n_threads = min(default_thread_count(), _BLOCK_BYTES // size)
        blocks = _without_first_lines(self._blocks(size), self.layout.skipped_lines)
        # Blocks are parsed side by side, and again if one turns out to start inside a quotation.
        for text, parsed in map_ahead(parse, blocks, n_threads):
            text = rest + text
            if (rows := parse(text) if rest else parsed()) is None:
                raise ValueError(
                    f"most lines from line {line} have far fewer than {self.width} cells."
                )
            rows = rows._replace(lines=rows.lines + line)
            check_quotations(text, rows)
            if any(rows.columns[j].type == "string" for j in numeric):
                numeric = set()  # What spoilt this block is likely to spoil the next.
            n_used, line = rows.lines[-1] - line, rows.lines[-1]
            is_open = b'"' in text and n_used < _count_lines(text)
            rest = b"".join(text.splitlines(keepends=True)[n_used:]) if is_open else b""
            if len(rest) > MAX_LINE_BYTES:
                break
            yield text, rows
        if rest:
            raise open_quotation(line)

    def _sort_rows(self, text: bytes, rows: ParsedRows) -> tuple[HostArray, HostArray]:
        """Which rows are the table's, unlike blank lines and remarks, and which have no cell."""
        is_row, is_empty = np.ones(len(rows.n_cells), bool), _without_cells(rows)
        if self.width > 1 and len(lone := np.flatnonzero(rows.n_cells == 1)):
            is_row[lone] = [
                not cell.startswith(REMARKS) for cell in rows.columns[0].take(lone).to_pylist()
            ]
        if is_empty.any():
            lines, marks = text.splitlines(), f'{self.layout.dialect.delimiter}"'.encode()
            for row in np.flatnonzero(is_empty):
                line = lines[rows.lines[row] - rows.lines[0]]
                is_empty[row] = not line.translate(None, marks).strip()  # Unlike NA,NA.
                is_blank = self.width > 1 and not line.strip(b" ")
                is_row[row] = not (is_blank or (is_empty[row] and self.skips_empty_rows))
        self._check_lengths(rows, is_row & ~is_empty)
        return is_row, is_empty

    def _check_lengths(self, rows: ParsedRows, is_filled: HostArray) -> None:
        """Refuse a row whose cells would stand in the wrong columns."""
        layout, delimiter = self.layout, self.layout.dialect.delimiter
        long = [row for row, surplus in rows.surplus.items() if "".join(surplus).strip()]
        for cells in rows.columns[layout.n_used_columns :]:
            # A remark may stand beside the table, but a number there has been pushed out of it.
            filled = np.flatnonzero(as_mask(pc.not_equal(cells, "")))
            texts = zip(filled.tolist(), cells.take(filled).to_pylist(), strict=True)
            pushed = (row for row, text in texts if is_number(text))
            long += [
                row
                for row in pushed
                if layout.header
                or row in rows.surplus
                or any(c[row].as_py() in (None, "") for c in rows.columns[: layout.n_used_columns])
            ]
        if long:
            raise ValueError(
                f"line {rows.lines[min(long)]} has {rows.n_cells[min(long)]} cells, but the table "
                f"has {layout.n_used_columns} columns. Quote any cell that holds {delimiter!r}, "
                "or pass --delimiter or --header."
            )
        short = np.flatnonzero(is_filled & (rows.n_cells < self.width) & (rows.n_cells > 1))
        if delimiter == " " and len(short):
            raise ValueError(
                f"line {rows.lines[short[0]]} has {rows.n_cells[short[0]]} cells, but the table "
                f"has {self.width} columns. Spaces cannot show which are missing: write NA there."
            )


def _without_first_lines(blocks: Iterator[bytes], n_lines: int) -> Iterator[bytes]:
    for text in blocks:
        above = list(islice(re.finditer(rb"\r\n?|\n", text), n_lines))
        n_lines -= len(above)
        if text := text[above[-1].end() if above else 0 :]:
            yield text


def _count_lines(text: bytes) -> int:
    lone_returns = text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else 0
    return text.count(b"\n") + lone_returns


def _valid(lines: bytes) -> bytes:
    """`lines`, if they are UTF-8, ending with a line feed."""
    if not lines.isascii():
        lines.decode()
    return lines + b"\n" if lines.endswith(b"\r") else lines


def _without_cells(rows: ParsedRows) -> HostArray:
    if any(cells.type != "string" and not cells.null_count for cells in rows.columns):
        return np.zeros(len(rows.n_cells), bool)
    empty = np.ones(len(rows.n_cells), bool)
    for cells in sorted(rows.columns, key=lambda cells: cells.type == "string"):
        is_text = cells.type == "string"
        empty &= as_mask(
            pc.equal(pc.utf8_trim_whitespace(cells), "") if is_text else cells.is_null()
        )
        if not empty.any():
            break
    return empty
