"""Where arrays live, and how they move between libraries and devices."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from itertools import chain
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from kmeans_xp._runtime.sparse import SparseValues

Array: TypeAlias = Any
"""An array of any library that follows the Array API standard."""
HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_ON_HOST: Any = np.ndarray, np.generic, SparseValues
_CUPY_NAMESPACE = "kmeans_xp._runtime.cupy_namespace"


def is_array(value: object) -> bool:
    return type(value) is np.ndarray or bool(compat.is_array_api_obj(value))


def to_host(array: Array) -> HostArray:
    """Return `array` as NumPy. Every copy to the host, scalars apart, goes through here."""
    if isinstance(array, np.ndarray):
        return array
    if compat.is_cupy_array(array):
        return np.asarray(array.get())
    if compat.is_torch_array(array):
        return np.asarray(array.detach().cpu())
    if hasattr(array, "__array_namespace__") and not compat.is_jax_array(array):
        return np.from_dlpack(array, device="cpu")
    return np.asarray(array)


def without_gradient(array: Array) -> Array:
    return array.detach() if compat.is_torch_array(array) else array


@dataclass(frozen=True)
class ArrayDevice:
    """An array library and one of its devices."""

    module: str
    handle: Any
    """The library's own object for the device."""

    @staticmethod
    def of(array: Array) -> "ArrayDevice":
        if isinstance(array, _ON_HOST):
            return HOST
        if compat.is_cupy_array(array):
            return _cupy_device(array.device.id)
        return ArrayDevice(compat.array_namespace(array).__name__, compat.device(array))

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self.library == "jax":  # Its devices cannot be pickled.
            return _jax_device, (self.module, self.handle.platform, self.handle.id)
        return "HOST" if self is HOST else (ArrayDevice, (self.module, self.handle))

    def __hash__(self) -> int:
        return hash(self.module)  # CuPy's devices have no hash.

    @cached_property
    def xp(self) -> Any:
        return import_module(_CUPY_NAMESPACE if self.library == "cupy" else self.module)

    @cached_property
    def library(self) -> str:
        return self.module.removeprefix("array_api_compat.").partition(".")[0]

    @cached_property
    def wide(self) -> Any:
        """The widest float type that the device holds."""
        held = self.xp.__array_namespace_info__().dtypes(device=self.handle, kind="real floating")
        return self.xp.float64 if "float64" in held else self.xp.float32

    @cached_property
    def wide_name(self) -> str:
        return "float64" if self.wide == self.xp.float64 else "float32"

    @cached_property
    def index(self) -> Any:
        """The integer type for indexing."""
        return self.xp.__array_namespace_info__().default_dtypes(device=self.handle)["indexing"]

    @cached_property
    def name(self) -> str:
        if self.library == "cupy":
            return f"cuda:{self.handle.id}"
        if self.library == "array_api_strict":
            return repr(self.handle).split("'")[1]
        return str(self.handle).removesuffix("cpu:0") or "cpu"

    @property
    def on_host(self) -> bool:
        """Whether NumPy can see this device's arrays without a copy."""
        return self.name == "cpu"

    def shares_gpu(self, other: "ArrayDevice") -> bool:
        """Whether arrays pass between the two through DLPack, with no copy."""
        return self.name == other.name and self.name.startswith("cuda:")

    def active(self) -> Any:
        """A context in which this thread computes here, at full precision. A plan enters it.

        CuPy ignores where its operands are, and computes on the current GPU.
        """
        if self.library == "cupy":
            return self.handle
        if self.library == "jax":
            return import_module("jax").default_matmul_precision("highest")
        if self.library == "torch":
            return import_module("torch").autocast(self.handle.type, enabled=False)
        return nullcontext()

    def put(self, array: Array, dtype: Any = None) -> Array:
        """Return `array` on this device, copying only where that is needed."""
        if self is HOST:
            array = array if isinstance(array, _ON_HOST) else to_host(array)
            return array if dtype is None or array.dtype == dtype else array.astype(dtype)
        if not is_array(array):
            return self._upload(to_host(array), dtype)
        if (source := ArrayDevice.of(array)) != self:
            if not self.shares_gpu(source):
                return self._upload(to_host(array), dtype)
            array = self._borrow(array)
        if dtype is None or array.dtype == dtype:
            return array
        with self.active():
            return self.xp.astype(array, dtype)

    def _borrow(self, array: Array) -> Array:
        """Another library's array on this GPU. DLPack orders this one's stream after its own."""
        if compat.is_cupy_array(array) and not array.flags.c_contiguous:
            array = array.copy()  # JAX takes no gaps.
        with self.active():
            return self.xp.from_dlpack(array)

    def _upload(self, array: HostArray, dtype: Any) -> Array:
        if dtype is None and array.dtype.kind in "fi" and array.dtype.itemsize == 8:
            dtype = self.wide if array.dtype.kind == "f" else self.index
        if self.library == "torch":  # It takes neither read-only memory nor negative strides.
            array = np.require(array, requirements=["C", "W"])
        return self.xp.asarray(array, dtype=dtype, device=self.handle)

    def float_name(self, array: Array) -> str:
        """The type in which to measure `array`: float32 for it and for halves, or else wide."""
        if self is HOST:  # In either byte order.
            is_single = array.dtype.kind == "f" and array.itemsize <= 4
            return "float32" if is_single or array.dtype.name == "bfloat16" else "float64"
        is_single = array.dtype == self.xp.float32 or str(array.dtype).endswith("float16")
        return "float32" if is_single else self.wide_name

    def portable(self, array: Array, dtype: str) -> Array:
        """`array` in a type that every library can read, unlike bfloat16 for instance."""
        return array if self is HOST else self.put(array, getattr(self.xp, dtype))

    def is_ready(self, array: Array, dtype: Any, by_rows: bool) -> bool:
        """Whether primitives can take `array` as it is; with `by_rows`, at their best speed."""
        if array.dtype != dtype or self is not HOST or isinstance(array, SparseValues):
            return bool(array.dtype == dtype)
        return bool(array.flags.aligned and (array.flags.c_contiguous or not by_rows))

    def arange(self, stop: int, dtype: Any = None) -> Array:
        return self.xp.arange(
            stop, dtype=self.index if dtype is None else dtype, device=self.handle
        )

    def full(self, shape: int | tuple[int, ...], value: float, dtype: Any) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.handle)

    def join(self, pieces: Iterable[Array], length: int) -> Array:
        """Concatenate `pieces` as they arrive, so that they are never all held twice."""
        rest = iter(pieces)
        first = next(rest)
        if first.shape[0] == length:
            return first
        if self.library == "jax":
            return self.xp.concat([first, *rest])
        with self.active():
            shape = (length, *first.shape[1:])
            joined = self.xp.empty(shape, dtype=first.dtype, device=self.handle)
        start = 0
        for piece in chain([first], rest):
            with self.active():  # Not around the loop: the pieces may be made on another GPU.
                joined[start : start + piece.shape[0], ...] = piece
            start += piece.shape[0]
        return joined

    def take_rows(self, array: Array, indices: Array) -> Array:
        """`xp.take` along the first axis, for indices from any device."""
        indices = self.put(indices)
        if self is HOST:
            if isinstance(array, SparseValues):
                return array.take(indices)
            # numpy.take would first copy the whole of any other array.
            return array.take(indices, axis=0) if array.flags.c_contiguous else array[indices]
        with self.active():
            return self.xp.take(array, indices, axis=0)

    def true_indices(self, *masks: Array) -> list[Array]:
        """`nonzero` of several vectors, with one wait for the device between them."""
        xp = self.xp
        if self.on_host:
            return [xp.nonzero(mask)[0] for mask in masks]
        running = [xp.cumulative_sum(xp.astype(mask, self.index)) for mask in masks]
        counts = to_host(xp.stack([each[-1] for each in running])).tolist()
        return [
            xp.astype(xp.searchsorted(each, self.arange(count), side="right"), self.index)
            for each, count in zip(running, counts, strict=True)
        ]

    def scatter(self, array: Array, indices: Array, values: Array) -> Array:
        """Return the vector `array`, which the caller gives up, with `values` at rising `indices`.

        Unlike a mask, indices do not make the host wait for a device.
        """
        if self.library == "jax":
            return array.at[indices].set(values)
        if self.library in ("numpy", "cupy", "torch"):
            array[indices] = values
            return array
        # The standard has no assignment through indices.
        xp, numbers = self.xp, self.arange(array.shape[0], indices.dtype)
        slots = xp.searchsorted(indices, numbers) % indices.shape[0]
        return xp.where(xp.take(indices, slots) == numbers, xp.take(values, slots), array)


@cache
def _cupy_device(number: int) -> ArrayDevice:
    """One object for each GPU, whose properties are then worked out once."""
    return ArrayDevice("array_api_compat.cupy", import_module("cupy").cuda.Device(number))


def _jax_device(module: str, platform: str, number: int) -> ArrayDevice:
    return ArrayDevice(
        module, next(d for d in import_module("jax").devices(platform) if d.id == number)
    )


HOST = ArrayDevice("numpy", "cpu")
"""The only device that NumPy has, even after pickling, so `is` can test for it."""
