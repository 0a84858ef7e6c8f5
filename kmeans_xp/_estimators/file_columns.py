"""Finds the columns of a file that a model's features come from."""

import os
import re
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path
from typing import Any

from kmeans_xp._estimators.names import Names, are_words
from kmeans_xp._io.source import find_format


def scan_columns(X: Any, names: Names, na: Sequence[str] = ()) -> Any:
    """`X`; or for a path, the named columns if the file has names. `na` is for text."""
    if not isinstance(X, str | os.PathLike):
        return X
    from kmeans_xp._io.files import scan

    location = Path(X).expanduser()
    kind = find_format(location) if X and location.exists() else None
    na = na if kind == "text" else ()
    if names is None or kind == "npy" or not (kind == "text" or are_words(names)):
        return scan(X, na=na)
    features = list(map(str, names))
    try:
        return scan(X, features, na=na)
    except ValueError:
        if (sources := source_columns(features, None)) == features:
            raise
    return scan(X, sources, na=na)


def source_columns(names: Sequence[Hashable], held: Collection[Any] | None) -> list[Any]:
    """The features "v[0]", "v[1]" and so on may all come from one column of vectors, "v"."""
    known, features = set(held or ()), set(names)

    def source(name: Hashable) -> Hashable:
        stem = re.sub(r"\[\d+\]$", "", name) if isinstance(name, str) else name
        is_vector = f"{stem}[0]" in features and (held is None or stem in known)
        return stem if is_vector and name not in known else name

    return list(dict.fromkeys(map(source, names)))
