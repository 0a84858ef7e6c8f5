"""Lets other threads join a running kernel, within a microsecond and without the GIL.

Waking a thread from Python takes longer than a small pass. So between kernels a helper keeps
watching a *board*, for about a millisecond, and gives way to any other thread that wants its core.
A kernel posts its arguments there and starts at once; helpers join in whenever they arrive.

This earns its keep in the default fit of a mid-sized table, whose hundreds of passes are short:
on two cores, the same kernels on a `ThreadPoolExecutor` take about a fifth longer.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeans_xp._kernels.numba.arguments import Int64s
from kmeans_xp._kernels.numba.internals import return_from_kernel
from kmeans_xp._kernels.numba.llvm import emit, intrinsic
from kmeans_xp._kernels.numba.scalars import at, fetch_add, pointer

# A board's fields. `_POSTED` is the number of the job on offer, or 0. `_INSIDE` counts the helpers
# that may be reading the job.
_POSTED, _INSIDE, _DISMISSED, _TAKEN, _N_JOBS, _FUNCTION, _ARGUMENTS, _YIELD = range(8)
# A queue's fields. `SEATS` counts the threads that have entered the kernel.
NEXT_PART, END_PART, PART_ROWS, N_ROWS, SEATS, MOST_SEATS, BOARD = range(7)

_IDLE_YIELDS = 2000
_WORD = ir.IntType(64)
_JOB = ir.FunctionType(ir.VoidType(), [_WORD])

if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield


class SpinPool:
    """The helpers of one plan, and their board."""

    def __init__(self, watch: Callable[..., None]) -> None:
        self._watch = watch
        self._board = np.zeros(_YIELD + 1, np.int64)
        self._board[_YIELD] = ctypes.cast(_yield_core, ctypes.c_void_p).value or 0
        self.address = self._board.ctypes.data
        self._helpers: list[Thread] = []

    def call(self, n_helpers: int) -> None:
        """Have this many helpers watch the board."""
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        with suppress(RuntimeError):  # Python starts no more threads, so the caller works alone.
            while len(self._helpers) < n_helpers:
                helper = Thread(target=self._watch, args=[self._board], name="kmeans_xp")
                helper.start()
                self._helpers.append(helper)

    def dismiss(self) -> None:
        self._board[_DISMISSED] = 1
        while self._helpers:
            self._helpers.pop().join()


def build_watch() -> Callable[..., None]:
    def watch(board: Int64s) -> None:
        fields, done, idle = pointer(board), 0, 0
        while idle < _IDLE_YIELDS and _read(fields, _DISMISSED) == 0:
            posted = _read(fields, _POSTED)
            if posted == 0 or posted == done:
                _give_way(fields)
                idle += 1
                continue
            fetch_add(at(fields, _INSIDE), 1)
            # The job may have ended, or given way to another, before we were counted.
            done, idle = _read(fields, _POSTED), 0
            if done != 0:
                _do_job(fields)
            fetch_add(at(fields, _INSIDE), -1)

    return watch


@intrinsic
def enter_kernel(_: Any, queue: Any) -> Any:
    """A kernel's first call. Returns this thread's number, from 0, among those that run it.

    The thread that came from Python posts the kernel's own arguments, calls it again like any
    helper, waits for the helpers that joined, and makes the kernel return.
    """

    def build(context: Any, builder: Any, array: Any) -> Any:
        fields = context.make_array(queue)(context, builder, array).data
        address = builder.load(_field(builder, fields, BOARD))
        with builder.if_then(builder.icmp_signed("!=", address, _WORD(0))):
            builder.store(_WORD(0), _field(builder, fields, BOARD))
            board = builder.inttoptr(address, _WORD.as_pointer())
            # If another thread's kernel has the board, this one runs alone.
            taken = builder.atomic_rmw("xchg", _field(builder, board, _TAKEN), _WORD(1), "seq_cst")
            with builder.if_then(builder.icmp_signed("==", taken, _WORD(0))):
                _lead(builder, board)
                return_from_kernel(context, builder)
        seat = builder.atomic_rmw("add", _field(builder, fields, SEATS), _WORD(1), "monotonic")
        most = builder.load(_field(builder, fields, MOST_SEATS))
        with builder.if_then(builder.icmp_signed(">=", seat, most)):
            return_from_kernel(context, builder)
        return seat

    return emit(types.int64, (queue,), build)


def _lead(builder: Any, board: Any) -> None:
    packed = cgutils.alloca_once_value(
        builder, cgutils.make_anonymous_struct(builder, builder.function.args)
    )
    job = _job_of(builder.function, packed.type)
    _put(builder, board, _FUNCTION, builder.ptrtoint(job, _WORD))
    _put(builder, board, _ARGUMENTS, builder.ptrtoint(packed, _WORD))
    number = builder.add(_get(builder, board, _N_JOBS), _WORD(1))
    _put(builder, board, _N_JOBS, number)
    _put(builder, board, _POSTED, number)
    _call_job(builder, board)
    _put(builder, board, _POSTED, _WORD(0))
    check, wait, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(check)
    builder.position_at_end(check)
    builder.cbranch(builder.icmp_signed("==", _get(builder, board, _INSIDE), _WORD(0)), end, wait)
    builder.position_at_end(wait)
    _call_yield(builder, board)
    builder.branch(check)
    builder.position_at_end(end)
    _put(builder, board, _TAKEN, _WORD(0))


def _job_of(kernel: Any, packed_type: Any) -> Any:
    """A function that calls `kernel` with the arguments at an address."""
    job = ir.Function(kernel.module, _JOB, f"{kernel.name}.job")
    job.linkage = "internal"
    builder = ir.IRBuilder(job.append_basic_block())
    packed = builder.load(builder.inttoptr(job.args[0], packed_type))
    builder.call(kernel, cgutils.unpack_tuple(builder, packed), attrs=["noinline"])
    builder.ret_void()
    return job


def _field(builder: Any, fields: Any, number: Any) -> Any:
    return builder.gep(fields, [_WORD(number) if isinstance(number, int) else number])


def _get(builder: Any, board: Any, number: Any) -> Any:
    return builder.load_atomic(_field(builder, board, number), "seq_cst", 8, typ=_WORD)


def _put(builder: Any, board: Any, number: int, value: Any) -> None:
    builder.store_atomic(value, _field(builder, board, number), "seq_cst", 8)


def _call_job(builder: Any, board: Any) -> None:
    job = builder.inttoptr(_get(builder, board, _FUNCTION), _JOB.as_pointer())
    builder.call(job, [_get(builder, board, _ARGUMENTS)])


def _call_yield(builder: Any, board: Any) -> None:
    kind = ir.FunctionType(ir.IntType(32), [])
    builder.call(builder.inttoptr(_get(builder, board, _YIELD), kind.as_pointer()), [])


@intrinsic
def _read(_: Any, board: Any, number: Any) -> Any:
    return emit(types.int64, (board, types.int64), lambda c, b, p, n: _get(b, p, n))


@intrinsic
def _do_job(_: Any, board: Any) -> Any:
    return emit(types.void, (board,), lambda c, b, p: _call_job(b, p))


@intrinsic
def _give_way(_: Any, board: Any) -> Any:
    return emit(types.void, (board,), lambda c, b, p: _call_yield(b, p))
