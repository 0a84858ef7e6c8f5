"""A delimited text file, read in batches of strings."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmeans_xp._extras import require
from kmeans_xp.cli._layout import Record, find_layout, is_remark, records
from kmeans_xp.cli._numbers import holds

_BLOCK_BYTES = 16 << 20
_BATCH_CELLS = 500_000
_FEWEST_LINES, _MOST_LINES = 30, 200
_SAMPLE_BYTES = 1 << 16
_ENCODINGS = [
    *("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp874", "cp932", "gb18030", "cp949", "cp950", *(f"cp{page}" for page in range(1250, 1258))),
]
# A few accents fit many code pages about as well, and then the commonest is the likeliest.
_HEAD_START = 0.035
_WORD = re.compile(rb"[@-\xff]+")


class TextFile:
    """Every cell comes back as text: ids stay as they were, and no type is guessed early."""

    def __init__(
        self,
        path: Path,
        compression: str | None,
        *,
        encoding: str | None,
        delimiter: str | None,
        header_line: int | None,
    ) -> None:
        self._path, self._compression = path, compression
        self.notes: list[str] = []
        self.encoding = encoding or self._detect_encoding()
        csv.field_size_limit(_BLOCK_BYTES)
        self.layout = find_layout(self._first_lines(header_line or 0), delimiter, header_line)
        self.header = self.layout.header
        self.width = self.layout.width
        self.index_names: list[str] = []
        if self.layout.ignored_lines:
            lines = ", ".join(map(str, self.layout.ignored_lines))
            self.notes.append(f"Skipped as titles or units: line {lines} (see --header).")

    def batches(self) -> Iterator[Any]:
        """Arrow reads regular rows fast. From any irregular batch on, `csv` takes over."""
        n_rows = 0
        if not self.layout.padded:
            with suppress(pa.ArrowInvalid, UnicodeError):
                for batch in self._regular_batches():
                    n_rows += len(batch)
                    yield batch
                return
        rows = map(self._fill, islice(self._records(), n_rows, None))
        while block := list(islice(rows, 1 + _BATCH_CELLS // self.width)):
            columns = [pa.array(cells, pa.string()) for cells in zip(*block, strict=True)]
            yield pa.record_batch(columns, names=self._keys())

    def place(self, row: int) -> str:
        return f"line {next(islice(self._records(), row, None)).line}"

    def _keys(self) -> list[str]:
        return [str(j) for j in range(self.width)]

    def _open(self) -> Any:
        return pa.input_stream(self._path, compression=self._compression)

    def _detect_encoding(self) -> str:
        with io.BufferedReader(self._open()) as stream:
            sample = stream.read(_SAMPLE_BYTES)
            while sample.isascii() and b"\0" not in sample:
                if not (sample := stream.read(_SAMPLE_BYTES)):
                    return "utf-8"
            sample += stream.read(_SAMPLE_BYTES) + stream.readline(_SAMPLE_BYTES)
        if b"\0" not in sample:  # numbers and repeats would drown the few words that tell
            words = dict.fromkeys(_WORD.findall(sample))
            sample = b" ".join(word for word in words if not word.isascii())
        guesses = require("chardet", "cli").detect_all(sample, True, include_encodings=_ENCODINGS)
        encoding = max(
            guesses, key=lambda g: g["confidence"] + _HEAD_START * (g["encoding"] == "Windows-1252")
        )["encoding"]
        if encoding is None:
            raise ValueError("this is not text in a known encoding. Name one with --encoding.")
        encoding = codecs.lookup(encoding).name
        if not encoding.startswith("utf"):
            self.notes.append(f"The text is not UTF-8; read as {encoding} (see --encoding).")
        return encoding

    def _first_lines(self, header_line: int) -> list[str]:
        """Enough to find the layout by: fewer where they are long."""
        lines = self._lines()
        first = list(islice(lines, header_line + _FEWEST_LINES))
        if sum(map(len, first)) < _SAMPLE_BYTES:
            first += islice(lines, _MOST_LINES - _FEWEST_LINES)
        return first

    def _lines(self) -> Iterator[str]:
        try:
            with io.TextIOWrapper(self._open(), self.encoding, newline="") as text:
                yield text.readline().removeprefix("\N{BYTE ORDER MARK}")
                yield from text
        except UnicodeError:
            raise ValueError(
                f"the text is not all {self.encoding}. Name its encoding with --encoding."
            ) from None

    def _records(self) -> Iterator[Record]:
        layout = self.layout
        lines = ("\n" if i < layout.skipped_lines else line for i, line in enumerate(self._lines()))
        for record in records(lines, layout.delimiter, padded=layout.padded, strict=True):
            if self.width == 1 or not is_remark(record):
                yield record

    def _fill(self, record: Record) -> list[str]:
        """Spreadsheets leave out the empty cells at the end of a row."""
        cells = record.cells
        if any(map(str.strip, cells[self.width :])):
            raise ValueError(
                f"line {record.line} has {len(cells)} cells, but the table has {self.width} "
                f"columns. Quote any cell that holds {self.layout.delimiter!r}, "
                "or pass --delimiter or --header."
            )
        return cells[: self.width] + [""] * (self.width - len(cells))

    def _regular_batches(self) -> Iterator[Any]:
        reading = pyarrow.csv.ReadOptions(
            column_names=self._keys(), skip_rows=self.layout.skipped_lines
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter)
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._keys(), pa.string()))
        for block in self._blocks():
            reading.block_size = max(1 << 20, 1 + len(block) // pa.cpu_count())
            parsing.newlines_in_values = quoted = b'"' in block
            table = pyarrow.csv.read_csv(pa.py_buffer(block), reading, parsing, as_text)
            for batch in table.combine_chunks().to_batches():
                # Arrow lets an unclosed quotation mark swallow the rows below it.
                if quoted and any(holds(cells, b"\r\n") for cells in batch.columns):
                    raise pa.ArrowInvalid("a line break inside a cell")
                yield _without_empty_rows(batch)
            reading.skip_rows = 0

    def _blocks(self) -> Iterator[bytes]:
        """Whole lines in UTF-8. Arrow's own streaming reader would run far ahead in memory."""
        rest = b""
        with pa.transcoding_input_stream(self._open(), self.encoding, "utf-8") as stream:
            while more := stream.read(_BLOCK_BYTES):
                if end := more.rfind(b"\n") + 1 or more.rfind(b"\r") + 1:
                    yield rest + memoryview(more)[:end]
                    rest = b""
                rest += more[end:]
        if rest:
            yield rest + b"\n"


def _without_empty_rows(batch: Any) -> Any:
    filled = False
    for column in batch.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if pc.all(filled).as_py():
            return batch
    return batch.filter(filled)
