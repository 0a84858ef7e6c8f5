"""Runs the Triton kernels without a GPU, on array-api-strict's `device2`.

On top of Triton's interpreter, every access must hit a cell of an array that was passed, what a
kernel leaves unwritten is rubbish, and TF32 products drop the bits that the hardware drops.
"""

import sys
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from kmeans_xp._runtime import cuda, plan
from kmeans_xp._runtime.arrays import ArrayDevice

DEVICE = ArrayDevice.of(strict.ones(1, device=strict.Device("device2")))


def stand_in_for_a_gpu(patch, capability=90):
    """Let `kernels="fused"` pick the Triton twins on PLACE."""

    def layout_of(array):
        assert ArrayDevice.of(array) == DEVICE
        cells = array._array
        strides = tuple(step // cells.itemsize for step in cells.strides)
        return cuda.Layout(cells.ctypes.data, cells.dtype.name, strides)

    choose = plan._device_kernels
    patch.setattr(plan, "_device_kernels", lambda at: "triton" if at == DEVICE else choose(at))
    patch.setattr(cuda, "layout_of", layout_of)
    patch.setattr(cuda, "identity", lambda device: (0, capability))


@cache
def install():
    """For the rest of the process, since Triton cannot leave its interpreter."""
    assert "triton" not in sys.modules, "the interpreter needs a process of its own"
    patch = pytest.MonkeyPatch()
    patch.setenv("TRITON_INTERPRET", "1")
    from kmeans_xp._kernels.triton import launch

    stand_in_for_a_gpu(patch)
    patch.setattr(launch, "_loaded", Interpreter(patch).load)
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
        patch.setattr(builder, "create_dot", self._truncating(builder.create_dot))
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

    def load(self, variant, *card_identity):
        def run(grid, passed):
            self._spans.clear()
            arguments = {
                name: self._argument(name, kind, value)
                for (name, kind), value in zip(variant.types, passed, strict=True)
            }
            variant.kernel[grid](**arguments, **dict(variant.constants))

        return run

    def _argument(self, name, kind, value):
        if kind.startswith("*"):
            cells = value._array
            assert name == "values" or cells.flags.c_contiguous
            self._spans.append(byte_bounds(cells))
            value = np.uint64(cells.ctypes.data)
        kind = self._tl.str_to_ty(kind, None)
        return self._tl.tensor(self._interpreter.TensorHandle(np.array([value]), kind), kind)

    def _checked(self, access, mask_at):
        def checked(*arguments):
            addresses = arguments[0].data[arguments[mask_at].data]
            if addresses.size:
                low, high = addresses.min(), addresses.max()
                assert any(a <= low and high < b for a, b in self._spans), "out of range"
            return access(*arguments)

        return checked

    def _truncating(self, dot):
        def cut(handle):
            bits = handle.data.view(np.int32) & -8192
            return self._interpreter.TensorHandle(bits.view(np.float32), handle.dtype)

        def truncating(left, right, total, precision, *rest):
            if precision.name == "TF32":
                left, right = cut(left), cut(right)
            return dot(left, right, total, precision, *rest)

        return truncating
