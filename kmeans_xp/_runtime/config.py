"""The settings that `config_context` changes."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from kmeans_xp._arguments import check_choice, check_integer


@dataclass(frozen=True)
class Config:
    kernels: str = "auto"
    working_memory: float | None = None
    n_threads: int | None = None


_DEFAULTS = Config()
_current = ContextVar("kmeans_xp_config", default=_DEFAULTS)
_UNCHANGED: Any = object()


def current_config() -> Config:
    return _current.get()


@contextmanager
def config_context(
    *,
    kernels: str = _UNCHANGED,
    working_memory: float | None = _UNCHANGED,
    n_threads: int | None = _UNCHANGED,
) -> Iterator[None]:
    """Change settings inside a `with` block, for this thread alone.

    A setting that is left out keeps its current value.

    Parameters
    ----------
    kernels : {"auto", "portable", "fused"}, default="auto"
        "portable" runs Array API code only. "fused" insists on compiled kernels. "auto" uses
        them unless the job is tiny.
    working_memory : float or None, default=None
        MiB that one call may use, besides its input, its result and a few numbers per row.
        None means 512 on a CPU, and on a GPU a share of its memory.
    n_threads : int or None, default=None
        CPU threads. None follows CPU affinity, the container's quota and
        `OMP_NUM_THREADS`. Results do not depend on it.

    Examples
    --------
    >>> with config_context(n_threads=1, working_memory=64):
    ...     pass
    """
    given = {"kernels": kernels, "working_memory": working_memory, "n_threads": n_threads}
    changes: dict[str, Any] = {name: new for name, new in given.items() if new is not _UNCHANGED}
    config = replace(_current.get(), **changes)
    _check(config)
    token = _current.set(config)
    try:
        yield
    finally:
        _current.reset(token)


def _check(config: Config) -> None:
    check_choice("kernels", config.kernels, ("auto", "portable", "fused"))
    if config.n_threads is not None:
        check_integer("n_threads, if not None,", config.n_threads)
    memory: object = config.working_memory
    if memory is not None and not (isinstance(memory, Real) and 0 < float(memory) < math.inf):
        raise ValueError(f"working_memory must be a positive number of MiB; got {memory!r}.")
