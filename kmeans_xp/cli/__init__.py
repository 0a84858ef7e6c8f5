"""The ``kmeans-xp`` command. Nothing heavy is imported until a command runs."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from kmeans_xp._extras import require
from kmeans_xp.cli._arguments import parse_arguments

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, with the process's own arguments by default, and give its exit status."""
    arguments = parse_arguments(argv)
    if argv is None:
        sys.meta_path.insert(0, _WithoutPandas)
        # Loading Numba makes many objects and little garbage. Sparing the collector from going
        # through them, then and at exit, saves over a tenth of a second.
        gc.set_threshold(500_000)
        atexit.register(gc.freeze)
    try:
        if arguments.command == "warm-up":  # It reads no table, and so needs no extra.
            from kmeans_xp._estimators.warm_up import warm_up

            chosen = {"metrics": arguments.metric} if arguments.metric else {}
            warm_up(**chosen, missing=True)
            print("The kernels are compiled.", file=sys.stderr)
            return 0
        require("pyarrow", "cli")
        from kmeans_xp.cli import _commands

        getattr(_commands, arguments.command)(arguments)
    except BrokenPipeError:  # the reader of standard output has left, as `head` does
        if argv is None:  # Or Python would try to flush it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"kmeans-xp: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return 0


class _WithoutPandas:
    """An import hook. PyArrow loads pandas wherever it is installed, but works without it.

    That would double the time for a small table. (Cython takes None in `sys.modules` for a module.)
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("kmeans-xp does not load pandas", name=name)


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join((str(error) or type(error).__name__).splitlines())
