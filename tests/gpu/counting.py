"""Counts what a GPU would be asked to do, by watching array-api-strict."""

import inspect
import sys
from collections import Counter
from contextlib import contextmanager

import array_api_strict as strict
import numpy as np

ARRAY = type(strict.ones(1))
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
_METHODS = [
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r", "i")),
    *(f"__{name}__" for name in "lt le gt ge eq ne neg abs invert setitem".split()),  # noqa: SIM905
]
_READS = "__bool__", "__int__", "__float__", "__index__", "__dlpack__"
# On CuPy these make views, or only allocate, or look at types.
_FREE = {
    *("broadcast_to", "empty", "empty_like", "expand_dims", "finfo", "iinfo", "isdtype"),
    *("moveaxis", "permute_dims", "reshape", "result_type", "squeeze", "unstack"),
}


class Counts:
    def __init__(self, patch):
        self.launches = Counter()
        """For each kernel, or array operation and its types."""
        self.n_copies = self.n_waits = self.largest_host_array = 0
        self._paused = False
        for name in strict.__all__:
            if inspect.isfunction(getattr(strict, name)) and name not in _FREE and name[0] != "_":
                self._watch(patch, strict, name)
        for name in (*_METHODS, *_READS):
            self._watch(patch, ARRAY, name)

    @property
    def n_launches(self):
        """Copies and clearings need no kernel, but take as long to queue."""
        return self.launches.total() + self.n_copies

    def reset(self):
        self.launches.clear()
        self.n_copies = self.n_waits = self.largest_host_array = 0

    @contextmanager
    def paused(self):
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    @contextmanager
    def watching_host_arrays(self):
        """Note the NumPy arrays that the library's functions hold when they return."""

        def note(frame, event, result):
            if event == "return" and not self._paused and "kmeans_xp/" in frame.f_code.co_filename:
                held = [a.size for a in (result, *frame.f_locals.values()) if type(a) is np.ndarray]
                self.largest_host_array = max([self.largest_host_array, *held])

        sys.setprofile(note)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _watch(self, patch, owner, name):
        call = getattr(owner, name)

        def watched(*arguments, **options):
            if self._paused:
                return call(*arguments, **options)
            with self.paused():
                result = call(*arguments, **options)
            self.n_waits += name in _READS or name == "nonzero" or name.startswith("unique")
            if name == "asarray" and type(arguments[0]) is not ARRAY:
                self.n_copies += 1
            elif name not in _READS:
                types = [str(a.dtype) for a in (*arguments, result) if type(a) is ARRAY]
                self.launches[name, *types] += 1
            return result

        patch.setattr(owner, name, watched)
