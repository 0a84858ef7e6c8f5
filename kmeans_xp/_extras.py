"""Imports of the optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        # Whoever installed from a wheel or a git URL has no source folder.
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, which could not be imported ({error}). "
            f"Run: pip install {package} (or, in the kmeans_xp source folder: "
            f"pip install '.[{extra}]')"
        ) from error
