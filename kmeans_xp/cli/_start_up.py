"""A quicker start for a process of our own. Most fits take less time than the imports do."""

import sys

# PyArrow imports pandas, and Numba imports SciPy, wherever they are installed. The command
# uses neither, and both libraries work without them.
_UNUSED = ("pandas", "scipy")


class _Uninstalled:
    """An import hook. `sys.modules[name] = None` would not do: Cython takes None for a module."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"kmeans-xp does not load {name}", name=name)


def trim_start_up() -> None:
    sys.meta_path.insert(0, _Uninstalled)
