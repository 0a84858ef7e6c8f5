"""Writes Arrow tables as CSV or Parquet."""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from kmeans_xp._extras import require
from kmeans_xp._io.arrow import as_text, has_any_byte
from kmeans_xp._whole_file import whole_file

_PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".txt", "", *_PARQUET)
_FORMULA = r"^(?:[\t\r]|\s*[-+=@＝＋－＠]\s*\S)"  # noqa: RUF001
_SUSPECTS = b'-+=@\xef",;\t\r\n'  # 0xef starts a full-width sign
_SIGNED_NUMBER = r"^\s*[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?\s*$"


def write_table(path: Path | None, schema: Any, parts: Iterable[Any]) -> int:
    """Write Parquet or CSV by extension, or CSV on standard output.

    Returns the number of cells that were kept from running as formulas.
    """
    with _standard_output() if path is None else whole_file(path) as file:
        if path is not None and path.suffix.lower() in _PARQUET:
            with require("pyarrow.parquet", "cli").ParquetWriter(file, schema) as parquet:
                for part in parts:
                    parquet.write(part)
            return 0
        writer = CsvWriter(file, schema.names)
        for part in parts:
            writer.write([column.combine_chunks() for column in part.columns])
        file.flush()
        return writer.n_formulas


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
    except OSError as error:
        # That is how Windows reports a pipe whose reader has left.
        raise BrokenPipeError if error.errno == errno.EINVAL else error from None


class CsvWriter:
    """UTF-8 CSV that quotes only where needed, which Arrow's writer cannot do."""

    def __init__(self, file: BinaryIO, names: list[str]) -> None:
        self._file = file
        self.n_formulas = 0
        self.write([pa.array([name]) for name in names])

    def write(self, columns: list[Any]) -> None:
        lines = pc.binary_join_element_wise(*map(self._field, columns), ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._file.writelines([text.as_buffer(), b"\n"])

    def _field(self, column: Any) -> Any:
        cells = as_text(column).fill_null("")
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return cells
        if not has_any_byte(cells, _SUSPECTS):
            return cells
        formula = pc.match_substring_regex(cells, _FORMULA)
        if formula.true_count:
            formula = pc.and_not(formula, pc.match_substring_regex(cells, _SIGNED_NUMBER))
            self.n_formulas += formula.true_count
            cells = pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
        # Semicolons and tabs too: a spreadsheet that splits at them could lay a formula bare.
        special = pc.match_substring_regex(cells, r'[",;\t\r\n]')
        if special.true_count:
            quoted = pc.binary_join_element_wise(
                '"', pc.replace_substring(cells, '"', '""'), '"', ""
            )
            cells = pc.if_else(special, quoted, cells)
        return cells
