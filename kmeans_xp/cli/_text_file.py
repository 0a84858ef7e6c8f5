"""A delimited text file, read in batches of strings."""

import codecs
import csv
import io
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
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 1 << 16
_WIDE_ENCODINGS = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_CODE_PAGES = [  # the likelier first: a few accents fit many of them equally well
    *("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "cp950"),
    *("cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
]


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
        sample = list(islice(self._lines(), _SAMPLE_LINES + (header_line or 0)))
        self.layout = find_layout(sample, delimiter, header_line)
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
        with self._open() as stream:
            sample = stream.read(_SAMPLE_BYTES)
            while sample.isascii() and b"\0" not in sample and (more := stream.read(_SAMPLE_BYTES)):
                sample = more
            sample += stream.read(_SAMPLE_BYTES)
        if 8 * sample.count(0) > len(sample):
            return _likeliest(sample, _WIDE_ENCODINGS)
        with suppress(UnicodeError):
            codecs.getincrementaldecoder("utf-8")().decode(sample)
            return "utf-8"
        # Lines of plain numbers would drown the evidence.
        telling = b"\n".join(line for line in sample.splitlines() if not line.isascii())
        encoding = _likeliest(telling, _CODE_PAGES)
        self.notes.append(f"The text is not UTF-8; read as {encoding} (see --encoding).")
        return encoding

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
            column_names=self._keys(), skip_rows=self.layout.skipped_lines, use_threads=False
        )
        parsing = pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter)
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._keys(), pa.string()))
        for block in self._blocks():
            reading.block_size = len(block)
            for batch in pyarrow.csv.read_csv(block, reading, parsing, as_text).to_batches():
                # Arrow lets an unclosed quotation mark swallow the rows below it.
                if any(holds(cells, b"\r\n") for cells in batch.columns):
                    raise pa.ArrowInvalid("a line break inside a cell")
                yield _without_empty_rows(batch)
            reading.skip_rows = 0

    def _blocks(self) -> Iterator[Any]:
        """Whole lines in UTF-8. Arrow's own streaming reader would run far ahead in memory."""
        rest = b""
        with pa.transcoding_input_stream(self._open(), self.encoding, "utf-8") as stream:
            while more := stream.read(_BLOCK_BYTES):
                block = rest + more
                end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
                rest = block[end:]
                if end:
                    yield pa.py_buffer(block)[:end]
        if rest:
            yield pa.py_buffer(rest + b"\n")


def _likeliest(sample: bytes, encodings: list[str]) -> str:
    detector = require("charset_normalizer", "cli")
    ranked = [
        (round(2 * match.chaos - match.coherence / 2), encodings.index(name))
        for match in detector.from_bytes(sample, cp_isolation=encodings, threshold=1.0)
        for name in match.could_be_from_charset
    ]
    if not ranked:
        raise ValueError("this is not text in a known encoding. Name one with --encoding.")
    return encodings[min(ranked)[1]]


def _without_empty_rows(batch: Any) -> Any:
    filled = False
    for column in batch.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if pc.all(filled).as_py():
            return batch
    return batch.filter(filled)
