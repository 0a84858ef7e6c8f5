"""The Parquet files in a folder."""

import glob
import os
import re
from pathlib import Path
from typing import Any


def files_in(folder: Path) -> list[Path]:
    """All but the markers and checksums that writers leave, such as `_SUCCESS` and `.crc` files."""
    for parent in folder.resolve().parents:
        _refuse_managed_table(parent, folder)
    return _walk(folder)


def _walk(folder: Path) -> list[Path]:
    _refuse_managed_table(folder, folder)
    files = []
    for entry in sorted(folder.iterdir(), key=_natural_order):
        if not entry.name.startswith((".", "_")):
            files += _walk(entry) if entry.is_dir() else [entry]
    return files


def _natural_order(path: Path) -> list[Any]:
    parts = re.split(r"(\d+)", path.as_posix())
    return [[int(part) if odd % 2 else part for odd, part in enumerate(parts)], path]


def _refuse_managed_table(root: Path, folder: Path) -> None:
    """Such a table keeps the files of deleted rows, and only its log knows which are current."""
    if os.path.isdir(root / "_delta_log"):
        kind, reader = "a Delta Lake", "deltalake.DeltaTable(path).to_pyarrow_table()"
    elif os.path.isdir(root / ".hoodie"):
        kind, reader = "a Hudi", "hudi.HudiTable(path).read_snapshot(), or with Spark"
    elif glob.glob("*.metadata.json*", root_dir=root / "metadata"):
        kind, reader = "an Iceberg", "PyIceberg's table.scan().to_arrow()"
    else:
        return
    raise ValueError(
        f"{folder} belongs to {kind} table, whose files may hold rows that were deleted or "
        f"overwritten. Read it with {reader}, and pass or save the result."
    )
