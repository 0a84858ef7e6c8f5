"""The array libraries and kernel paths that the suite runs on."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest

from kmeans_xp._runtime.arrays import HOST, ArrayDevice, to_host


@dataclass(frozen=True)
class Backend:
    device: ArrayDevice
    kernels: str

    @property
    def has_float64(self):
        return self.device.wide_name == "float64"

    @property
    def is_quick(self):
        """Whether kernels run, and compiled rather than in Triton's interpreter."""
        return self.kernels == "fused" and self.device.library != "array_api_strict"

    def rtol(self, dtype=np.float64):
        """The rounding to allow in a result from input of this type."""
        return 1e-10 if self.has_float64 and np.dtype(dtype) == np.float64 else 1e-4

    def need_float64(self):
        if not self.has_float64:
            pytest.skip("the device has no float64")

    def array(self, values, dtype=None):
        """`values` on this backend; read-only on NumPy, and float32 where there is no float64."""
        values = np.array(values, dtype)
        values.flags.writeable = False
        return self.device.put(values)

    def host(self, result):
        """A result as NumPy, once it is seen to lie in this backend's library and device."""
        assert ArrayDevice.of(result) == self.device
        return to_host(result)


def _strict(device):
    xp = import_module("array_api_strict")
    return Backend(ArrayDevice.of(xp.ones(1, device=xp.Device(device))), "auto")


def _library(module, kernels):
    return Backend(ArrayDevice.of(import_module(module).ones(1)), kernels)


def _interpreter():
    return Backend(import_module("tests.gpu.interpreter").install(), "fused")


BACKENDS = {
    "numpy-portable": lambda: Backend(HOST, "portable"),
    "numpy-fused": lambda: Backend(HOST, "fused"),
    "strict-device1": lambda: _strict("device1"),
    "strict-no_float64": lambda: _strict("no_float64"),
    "torch-portable": lambda: _library("torch", "portable"),
    "torch-fused": lambda: _library("torch", "fused"),
    "jax": lambda: _library("jax.numpy", "portable"),
    "jax-fused": lambda: _library("jax.numpy", "fused"),
    "triton-interpreter": _interpreter,
    "cupy-portable": lambda: _library("cupy", "portable"),
    "cupy-fused": lambda: _library("cupy", "fused"),
}
DEFAULT_BACKENDS = ("numpy-portable", "numpy-fused", "strict-device1", "strict-no_float64")
