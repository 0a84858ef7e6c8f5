"""The file of labels, and the check that every output can be written."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from kmeans_xp._extras import require
from kmeans_xp._whole_file import whole_file
from kmeans_xp.cli._column import as_text
from kmeans_xp.cli._numbers import holds

_PARQUET = (".parquet", ".pq")
_CSV = (".csv", ".txt", "")
_FORMULA = r"^(?:[\t\r]|\s*[-+=@＝＋－＠]\s*\S)"  # noqa: RUF001
_SUSPECTS = b'-+=@\xef",;\t\r\n'  # 0xef starts a full-width sign
_SIGNED_NUMBER = r"^\s*[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?\s*$"


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any long work, a path that cannot or must not be written."""
    taken = {path: "an input" for path in inputs if path}
    for option, path in outputs.items():
        if path is None:
            continue
        target = path.resolve()
        for other, role in taken.items():
            if target == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"{option} {path} would overwrite {role}. Choose another name.")
        if target.exists() and not target.is_file():
            raise ValueError(f"{option} {path} is a folder or a device, not a file.")
        if not target.parent.is_dir():
            raise ValueError(f"{option} {path}: there is no folder {path.parent}.")
        if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
            raise ValueError(f"{option} {path}: you have no permission to write there.")
        if option == "-o" and path.suffix.lower() not in _CSV + _PARQUET:
            raise ValueError(f"-o {path}: the name must end in .csv or .parquet.")
        taken[path] = f"the file of {option}"


@contextmanager
def open_table(path: Path | None, schema: Any) -> Iterator[Any]:
    """A writer of record batches: Parquet or CSV by extension, or CSV on standard output."""
    sink: AbstractContextManager[BinaryIO] = (
        nullcontext(sys.stdout.buffer) if path is None else whole_file(path)
    )
    with sink as file:
        if path is not None and path.suffix.lower() in _PARQUET:
            with require("pyarrow.parquet", "cli").ParquetWriter(file, schema) as writer:
                yield writer
        else:
            yield CsvWriter(file, schema.names)
            file.flush()


class CsvWriter:
    """UTF-8 CSV that quotes only where needed, which Arrow's writer cannot do."""

    def __init__(self, file: BinaryIO, names: list[str]) -> None:
        self._file = file
        self.n_formulas = 0
        self._write([pa.array([name]) for name in names])

    def write_batch(self, batch: Any) -> None:
        self._write(batch.columns)

    def _write(self, columns: list[Any]) -> None:
        lines = pc.binary_join_element_wise(*map(self._field, columns), ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._file.writelines([text.as_buffer(), b"\n"])

    def _field(self, column: Any) -> Any:
        cells = as_text(column).fill_null("")
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return cells
        if not holds(cells, _SUSPECTS):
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
