"""A real card and a simulated one, behind one interface."""

import threading
import weakref
from contextlib import nullcontext
from importlib import import_module
from types import SimpleNamespace

import numpy as np

from kmeans_xp._runtime import cuda, devices


class RealGpu:
    """Allocates from a fresh pool, whose limit stands for the size of the card."""

    def __init__(self, device, patch):
        self._cupy = cupy = import_module("cupy")
        self.device, self._pool = device, cupy.cuda.MemoryPool()
        self._allocator = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(self._pool.malloc)
        patch.setattr(cupy, "get_default_memory_pool", lambda: self._pool)

    def resize(self, n_bytes):
        self._pool.set_limit(size=n_bytes)

    def occupy(self, leaving):
        pool = self._pool
        pool.free_all_blocks()
        return pool.malloc(pool.get_limit() - pool.total_bytes() - leaving)

    def close(self):
        self._cupy.cuda.set_allocator(self._allocator)


class SimulatedGpu:
    """array-api-strict's `device1`, with a size, behind the few CUDA calls that `card` makes.

    Its arrays are counted as they are made and freed, so a `MemoryError` arises where a card would
    raise one. A copy from a pinned buffer happens only when it is waited for.
    """

    def __init__(self, device, patch):
        self.device, self.capacity, self.n_waits, self.bytes_to_host = device, 2**30, 0, 0
        self.driver_version, self.n_cards = 13000, 1
        self._sizes, self._lock = {}, threading.RLock()
        self._used = 0
        self._array_type = type(device.arange(1))
        self._count_memory(patch)
        self._count_waits(patch)
        self.cupy = self._cupy()
        modules = {"cupy": self.cupy, "cupyx": SimpleNamespace(empty_pinned=np.empty)}
        patch.setattr(cuda, "_module", modules.__getitem__)
        patch.setattr(self._array_type, "set", _queue_copy, raising=False)
        patch.setattr(cuda, "_total_memory", lambda number: self.capacity)
        patch.setattr(type(device.handle), "id", 0, raising=False)
        patch.setattr(devices, "total_memory", cuda.memory_limit)
        patch.setattr(
            devices,
            "device_memory",
            lambda at: devices.Memory(cuda.free_memory(at), cuda.memory_limit(at)),
        )
        cuda._working_gpu.cache_clear()

    def resize(self, n_bytes):
        self.capacity = n_bytes

    def occupy(self, leaving):
        return self.device.full(self.capacity - self._used - leaving, 0, self.device.xp.uint8)

    def close(self):
        cuda._working_gpu.cache_clear()

    def _cupy(self):
        device = self.device
        runtime = SimpleNamespace(
            CUDARuntimeError=RuntimeError,
            driverGetVersion=lambda: self.driver_version,
            getDevice=lambda: 0,
            getDeviceCount=self._count_cards,
            memGetInfo=lambda: (self.capacity - self._used, self.capacity),
        )
        pool = SimpleNamespace(
            get_limit=int, free_bytes=int, used_bytes=lambda: self._used, malloc=None
        )
        return SimpleNamespace(
            cuda=SimpleNamespace(
                runtime=runtime,
                Device=nullcontext,
                Stream=_Stream,
                get_current_stream=_Stream,
                get_allocator=lambda: None,
            ),
            get_default_memory_pool=lambda: pool,
            empty=lambda shape, dtype: device.full(shape, np.nan, getattr(device.xp, dtype)),
            ones=lambda shape: device.full(shape, 1, device.wide),
        )

    def _count_cards(self):
        if not self.n_cards:
            raise RuntimeError("cudaErrorNoDevice")
        return self.n_cards

    def _count_memory(self, patch):
        xp, new, asarray = self.device.xp, self._array_type._new, self.device.xp.asarray

        def counted_new(cells, /, device):
            array = new(cells, device=device)
            if device == self.device.handle:
                owner = array._array
                self._allocate(owner.base if isinstance(owner.base, np.ndarray) else owner)
            return array

        def copying_asarray(values, /, **options):
            return asarray(np.array(values) if type(values) is np.ndarray else values, **options)

        patch.setattr(self._array_type, "_new", staticmethod(counted_new))
        patch.setattr(xp, "asarray", copying_asarray)

    def _allocate(self, cells):
        with self._lock:
            if id(cells) in self._sizes:
                return
            if self._used + cells.nbytes > self.capacity:
                raise MemoryError(f"out of memory allocating {cells.nbytes} bytes")
            self._sizes[id(cells)], self._used = cells.nbytes, self._used + cells.nbytes
        weakref.finalize(cells, self._free, id(cells))

    def _free(self, key):
        with self._lock:
            self._used -= self._sizes.pop(key)

    def _count_waits(self, patch):
        """Count what makes CuPy wait for the card."""

        def count(owner, name, waits=lambda *arguments: True):
            call = getattr(owner, name)

            def counted(*arguments, **options):
                self.n_waits += waits(*arguments)
                return call(*arguments, **options)

            patch.setattr(owner, name, counted)

        def has_mask(array, key, *value):
            return isinstance(key, self._array_type) and key.dtype == self.device.xp.bool

        def download(array, **options):
            self.bytes_to_host += array._array.nbytes
            return array._array.copy().__dlpack__(**options)

        patch.setattr(self._array_type, "__dlpack__", download)
        for name in ("__bool__", "__int__", "__float__", "__index__", "__dlpack__"):
            count(self._array_type, name)
        for name in ("__getitem__", "__setitem__"):
            count(self._array_type, name, has_mask)
        for name in ("nonzero", "unique_values", "unique_counts", "unique_inverse"):
            count(self.device.xp, name)


class _Stream:
    def __init__(self, non_blocking=False):
        self.copies, self._lock = [], threading.Lock()

    def record(self):
        return SimpleNamespace(synchronize=self._finish)

    def wait_event(self, event):
        event.synchronize()

    def _finish(self):
        with self._lock:
            while self.copies:
                np.copyto(*self.copies.pop(0), casting="no")


def _queue_copy(array, pinned, stream):
    assert array.shape == pinned.shape
    stream.copies.append((array._array, pinned))
