"""Refuses, before any long work, an output that cannot or must not be written."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from kmeans_xp._io.writers import SUFFIXES


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """`outputs` has the path, if any, of each option."""
    taken = {path: "an input" for path in inputs if path}
    for option, path in outputs.items():
        if path is None:
            continue
        target = path.resolve()
        for other, role in taken.items():
            are_linked = path.exists() and other.exists() and path.samefile(other)
            if are_linked or target == other.resolve():
                raise ValueError(f"{option} {path} would overwrite {role}. Choose another name.")
            if target.is_relative_to(other.resolve()):
                raise ValueError(f"{option} {path} lies inside {role}. Choose another folder.")
        if target.exists() and not target.is_file():
            raise ValueError(f"{option} {path} is a folder or a device, not a file.")
        if not target.parent.is_dir():
            raise ValueError(f"{option} {path}: there is no folder {path.parent}.")
        if not all(os.access(p, os.W_OK) for p in (target.parent, target) if p.exists()):
            raise ValueError(f"{option} {path}: you have no permission to write there.")
        if option == "-o" and path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"-o {path}: the name must end in .csv or .parquet.")
        if target.exists() and _is_locked(target):
            raise ValueError(f"{option} {path} is open in another program. Close it there first.")
        taken[path] = f"the file of {option}"


def _is_locked(path: Path) -> bool:
    """On Windows, a spreadsheet locks the file that it shows, which `os.access` does not see."""
    try:
        path.open("r+b").close()
    except PermissionError:
        return True
    return False
