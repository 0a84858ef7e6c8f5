"""Every use of a name that Numba keeps private.

If a release drops one, either the feature that it serves is skipped here, or a kernel fails to
build and its portable definition runs instead.
"""

from contextlib import suppress
from typing import Any

from numba.core.registry import cpu_target

# Kernels allocate nothing and are never called from C. Leaving both out shortens compilation.
LEAN_OPTIONS = {
    name: value
    for name, value in {"_nrt": False, "no_cfunc_wrapper": True}.items()
    if hasattr(getattr(cpu_target, "options", None), name)
}


def cpu_features() -> frozenset[str]:
    """LLVM's names for what the CPU that Numba compiles for can do, such as "avx2"."""
    try:
        _, model, features = cpu_target.target_context.codegen().magic_tuple()
    except (AttributeError, ValueError):
        return frozenset()
    # On ARM, LLVM lists few features of the host, and takes the rest from the model's name.
    if model.startswith(("apple-m", "neoverse-")) and "-dotprod" not in features:
        features += ",+dotprod"
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


def skip_compiler_imports(kernel: Any) -> None:
    """Before it looks in its cache, Numba imports all of its compiler, and SciPy.

    A cached kernel needs neither, and this shortcut halves the wait for a first fit.
    """
    with suppress(AttributeError):
        kernel._cache.load_overload = kernel._cache._load_overload


def return_from_kernel(context: Any, builder: Any) -> None:
    context.call_conv.return_native_none(builder)
