"""Compiles kernels, and caches them on disk. A kernel is built by a function of its constants."""

import gc
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from kmeans_xp._kernels.numba.arguments import numba_type
from kmeans_xp._kernels.numba.internals import LEAN_OPTIONS, skip_compiler_imports
from kmeans_xp._runtime.threads import LOADING, Workers
from kmeans_xp.exceptions import PerformanceWarning, warn_caller

F = TypeVar("F", bound=Callable[..., Any])
Pointer: TypeAlias = Any
Kernel: TypeAlias = Callable[..., None]
Builder: TypeAlias = Callable[..., Kernel]

_OPTIONS = {"error_model": "numpy", **LEAN_OPTIONS}
_IMPORT = re.compile(r"^from (kmeans_xp._kernels.(?:numba|limits)[.\w]*) import (\([^)]*|.*)", re.M)
# By builder, float type and constants. None stands for a kernel that could not be built.
_kernels: dict[tuple[Any, ...], Kernel | None] = {}


class NoKernelError(Exception):
    """The kernel is not to be had, so the portable definition must run."""


def inlined(function: F) -> F:
    """Compile a helper into each kernel that calls it, where its flags become constants."""
    return cast(F, _jit_helper(function, forceinline=True))


def reordered(function: F) -> F:
    """Like `inlined`, and let the compiler reorder sums so that it can vectorise them."""
    return cast(F, _jit_helper(function, forceinline=True, fastmath={"reassoc", "nsz"}))


def _jit_helper(function: Any, **options: Any) -> Any:
    # Unlike `njit`, this compiles one version for a constant argument and a variable one.
    return register_jitable(**_OPTIONS, **options)(function)


def compiled(build: Builder, dtype: np.dtype[Any], *constants: bool) -> Kernel:
    """Compile or load `build(*constants)`, whose parameters have the types of `arguments`."""
    key = build, dtype, constants
    if key not in _kernels:
        try:
            # On the main thread, the finalisers of LLVM's objects could swallow a Ctrl-C.
            with closing(Workers(1)) as aside:
                aside.submit(_load, *key).result()
        except Exception as error:
            _kernels[key] = None
            advice = f"Numba could not build a kernel, so a slower path runs. {error}"
            warn_caller(advice, PerformanceWarning)
    if (kernel := _kernels[key]) is None:
        raise NoKernelError
    return kernel


def precompiled(build: Builder, dtype: np.dtype[Any], *constants: bool) -> Kernel:
    """Like `compiled`, but only if that takes no wait for the compiler."""
    key = build, dtype, constants
    if key not in _kernels:
        if not LOADING.acquire(blocking=False):
            raise NoKernelError
        try:
            if not _was_on_disk(*key):
                raise NoKernelError
        finally:
            LOADING.release()
    return compiled(build, dtype, *constants)


@cache
def _was_on_disk(build: Builder, dtype: np.dtype[Any], constants: tuple[bool, ...]) -> bool:
    with suppress(OSError, RuntimeError):
        return bool(_cache_files(_dispatcher(build, dtype, constants, cached=True)))
    return False


def _load(build: Builder, dtype: np.dtype[Any], constants: tuple[bool, ...]) -> None:
    """A cache that cannot be read is cleared and filled again. Failing that, none is used."""
    with LOADING:
        for cached in (True, True, False):
            if (build, dtype, constants) in _kernels:
                return
            kernel = None
            try:
                kernel = _dispatcher(build, dtype, constants, cached)
                *parameters, _ = kernel.py_func.__annotations__.values()
                _compile(kernel, tuple(numba_type(kind, dtype) for kind in parameters))
            except Exception as error:  # A damaged pickle can raise anything.
                if not cached or isinstance(error, numba.errors.NumbaError):
                    raise
                with suppress(OSError):
                    for path in _cache_files(kernel) if kernel else ():
                        path.unlink()
            # If only saving it failed, the kernel is there all the same.
            if kernel and kernel.signatures:
                kernel.disable_compile()
                _kernels[build, dtype, constants] = kernel


def _compile(kernel: Any, signature: tuple[Any, ...]) -> None:
    # Looking for garbage among the compiler's objects would add half a second to a first fit.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        kernel.compile(signature)
    finally:
        if was_enabled:
            gc.enable()


# CPython maps and unmaps a page of frames whenever a call crosses its edge, and the compiler's deep
# recursion keeps doing so. One huge frame gets it a page with room for all, and saves as much.
_compile.__code__ = _compile.__code__.replace(co_stacksize=2**16)


def _dispatcher(
    build: Builder, dtype: np.dtype[Any], constants: tuple[bool, ...], cached: bool
) -> Any:
    function = build(*constants)
    # Numba watches only a kernel's own file, and processes can race for a shared name.
    flags = "".join(str(int(constant)) for constant in constants)
    checksum = zlib.crc32("".join(sorted(_sources(build.__module__))).encode())
    function.__qualname__ = f"{function.__name__}_{dtype.name}_{flags}_{checksum:08x}"
    kernel = numba.njit(function, nogil=True, cache=cached, **_OPTIONS)
    skip_compiler_imports(kernel)
    return kernel


def _cache_files(kernel: Any) -> list[Path]:
    return list(Path(kernel.stats.cache_path).glob(f"*.{kernel.py_func.__qualname__}-*.nb[ic]"))


@cache
def _sources(name: str) -> frozenset[str]:
    """What a module's kernels are made of: its source and numbers, and those of its imports."""
    module = sys.modules[name]
    source = Path(str(module.__file__)).read_text(encoding="utf-8")
    numbers = [value for value in vars(module).values() if isinstance(value, (int, float))]
    found = {f"{source}{numbers}"}
    for origin, names in _IMPORT.findall(source):
        members = [f"{origin}.{member}" for member in re.findall(r"\w+", names)]
        for other in members if hasattr(sys.modules[origin], "__path__") else [origin]:
            found |= _sources(other)
    return frozenset(found)
