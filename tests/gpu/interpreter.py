"""Runs the Triton kernels without a GPU, on array-api-strict's `device2`.

On top of Triton's interpreter, every access must hit a cell of an array that was passed, and what
a kernel leaves unwritten is rubbish.
"""

import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from kmeans_xp._runtime import cuda
from kmeans_xp._runtime.arrays import ArrayDevice

DEVICE = ArrayDevice.of(strict.ones(1, device=strict.Device("device2")))


# The interpreter's time goes by the program, so on long tables these get longer tiles.
_ANY_TILE = {
    *("_add_rows", "_largest", "_own_costs", "_tally", "_two_nearest"),
    *("recheck", "round_rows", "screen"),
}


def stand_in_for_a_gpu(patch, capability=90, shared_bytes=227 * 1024):
    """Let the Triton twins take arrays on DEVICE."""

    def cells(array):
        assert ArrayDevice.of(array) == DEVICE
        return array._array

    def contiguous(array):
        if cells(array).flags.c_contiguous:
            return array
        return strict.asarray(cells(array).copy(), device=DEVICE.handle)

    patch.setattr(cuda, "runs_kernels", lambda device: device == DEVICE)
    patch.setattr(cuda, "describe", lambda device: cuda.Gpu(0, capability, shared_bytes))
    patch.setattr(cuda, "strides", lambda a: [s // cells(a).itemsize for s in cells(a).strides])
    patch.setattr(cuda, "is_aligned", lambda array: cells(array).ctypes.data % 16 == 0)
    patch.setattr(
        cuda, "empty", lambda at, shape, dtype: strict.empty(shape, dtype=dtype, device=at.handle)
    )
    patch.setattr(cuda, "contiguous", contiguous)
    patch.setattr(cuda, "clear", lambda array: cells(array).fill(0))
    patch.setattr(
        cuda, "copy", lambda source, target: np.copyto(cells(target), cells(source), "no")
    )


@cache
def install():
    """For the rest of the process, since Triton cannot leave its interpreter."""
    assert "triton" not in sys.modules, "the interpreter needs a process of its own"
    patch = pytest.MonkeyPatch()
    patch.setenv("TRITON_INTERPRET", "1")
    from kmeans_xp._kernels.triton import launch

    stand_in_for_a_gpu(patch)
    patch.setattr(launch, "_load", Interpreter(patch).load)
    for name in ("empty", "empty_like"):
        patch.setattr(strict, name, _with_rubbish(getattr(strict, name)))
    return DEVICE


def _with_rubbish(make):
    def made(*arguments, **options):
        array = make(*arguments, **options)
        array._array.fill(np.nan if array._array.dtype.kind == "f" else 99)
        return array

    return made


class Interpreter:
    def __init__(self, patch):
        import triton.language as tl
        from triton.runtime import interpreter

        self._tl, self._interpreter, self._spans = tl, interpreter, []
        builder = interpreter.interpreter_builder
        for name, mask_at in (("masked_load", 1), ("masked_store", 2)):
            access = getattr(builder, f"create_{name}")
            patch.setattr(builder, f"create_{name}", self._checked(access, mask_at))
        patch.setattr(builder, "create_atomic_rmw", self._checked(builder.create_atomic_rmw, 3, 1))
        # Outside debug mode its check for overflow is computed and never looked at.
        patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))

        # Triton patches its language anew for every call of a helper, which takes most of the time.
        patch_language, patched = interpreter._patch_lang, set()

        def patch_once(function):
            if function.__module__ not in patched:
                patched.add(function.__module__)
                patch_language(function)
                tl.tensor.__index__ = lambda scalar: scalar.handle.data.item()
            return SimpleNamespace(restore=lambda: None)

        patch.setattr(interpreter, "_patch_lang", patch_once)

    def load(self, variant, gpu):
        def run(n_programs, passed):
            self._spans.clear()
            arguments = {
                name: self._argument(name, kind, value)
                for (name, kind), value in zip(variant.signature.items(), passed, strict=True)
            }
            fixed = variant.compiled_in
            if variant.kernel.__name__ in _ANY_TILE:
                widest = max(fixed.get(name, 8) for name in ("FEATURES", "CLUSTERS", "POINTS"))
                while n_programs > 3 and fixed["ROWS"] * widest < 2**19:
                    n_programs, fixed["ROWS"] = -(-n_programs // 2), 2 * fixed["ROWS"]
            # As on a GPU, lanes that are masked out may overflow.
            with np.errstate(all="ignore"):
                variant.kernel[(n_programs,)](**arguments, **fixed)

        return run

    def _argument(self, name, kind, value):
        if kind.startswith("*"):
            cells = value._array
            assert name in ("values", "points") or cells.flags.c_contiguous
            self._spans.append(byte_bounds(cells))
            value = np.uint64(cells.ctypes.data)
        kind = self._tl.str_to_ty(kind, None)
        return self._tl.tensor(self._interpreter.TensorHandle(np.array([value]), kind), kind)

    def _checked(self, access, mask_at, address_at=0):
        def checked(*arguments):
            addresses = arguments[address_at].data[arguments[mask_at].data.astype(bool)]
            if addresses.size:
                low, high = addresses.min(), addresses.max()
                assert any(a <= low and high < b for a, b in self._spans), "out of range"
            return access(*arguments)

        return checked
