"""A quicker start for a process of our own. Most fits take less time than the imports do."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import kmeans_xp

# PyArrow imports pandas, and Numba imports SciPy, wherever they are installed. The command
# uses neither, and both libraries work without them.
_UNUSED = ("pandas", "scipy")
# A smaller file is read before Numba could load, and may be fitted without it.
_OVERLAP_FROM_BYTES = 1 << 21


class _Uninstalled:
    """An import hook. `sys.modules[name] = None` would not do: Cython takes None for a module."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"kmeans-xp does not load {name}", name=name)


def trim_start_up() -> None:
    sys.meta_path.insert(0, _Uninstalled)
    # Imports make many objects and little garbage, and the last collection frees nothing we need.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # OpenBLAS's threads would otherwise spin on the core that reads the file, from NumPy's import.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # The reader gives up the interpreter lock at every Arrow call, and needs it back soon.
    sys.setswitchinterval(0.0002)


@contextmanager
def loading_kernels(table: Path) -> Iterator[None]:
    """Load Numba on another core while the block reads `table`."""
    if table.stat().st_size < _OVERLAP_FROM_BYTES:
        yield
        return
    loader = threading.Thread(target=_load_kernels)
    loader.start()
    yield
    loader.join()


def _load_kernels() -> None:
    # Without Numba, the fit itself says so and takes the portable path.
    with suppress(ImportError), kmeans_xp.config_context(kernels="fused"):
        kmeans_xp.KMeans(2, init="k-means++", random_state=0).fit([[0.0], [1.0], [3.0]])
