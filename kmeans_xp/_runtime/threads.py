"""How many threads to use, and a pool that lives for one call."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

LOADING = threading.RLock()
"""Held while Numba is imported or compiles. A child forked meanwhile would inherit their locks,
but not the thread that releases them, so `fork` waits for this one."""
if hasattr(os, "register_at_fork"):
    # Later hooks run first. `logging` and `concurrent.futures` have registered theirs by now, so
    # the thread that waits here holds no lock of theirs, which the compiler may need.
    os.register_at_fork(
        before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release
    )


def default_thread_count() -> int:
    """The least of CPU affinity, the container's quota and `OMP_NUM_THREADS`."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1, *cpu_quotas()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        limits.append(int(asked))
    return min(limits)


@cache
def cpu_quotas(root: Path = Path("/")) -> tuple[int, ...]:
    """The CPU limits of this process's control group and its parents, version 1 or 2."""
    mount = root / "sys/fs/cgroup"
    groups = [Path(line[3:]) for line in _words(root / "proc/self/cgroup") if line[:4] == "0::/"]
    folders = {Path("/"), *groups, *(parent for group in groups for parent in group.parents)}
    limits = [_words(mount / folder.relative_to("/") / "cpu.max") for folder in folders]
    limits.append(_words(mount / "cpu/cpu.cfs_quota_us") + _words(mount / "cpu/cpu.cfs_period_us"))
    return tuple(
        math.ceil(int(limit[0]) / int(limit[1]))
        for limit in limits
        if len(limit) == 2 and limit[0].isdecimal()
    )


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


class Workers:
    """Threads that start when first needed and end with the call, so `fork` finds none."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.spin_pool: Any = None
        """The threads that help kernels, once `work_alone` has shown them to be worth starting."""
        self.work_alone = 0
        self._pool: ThreadPoolExecutor | None = None

    def submit(self, task: Callable[..., R], *arguments: object) -> Future[R]:
        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.count, thread_name_prefix="kmeans_xp")
        try:
            return self._pool.submit(task, *arguments)
        except RuntimeError:  # The main script has ended, and Python starts no more threads.
            done: Future[R] = Future()
            done.set_result(task(*arguments))
            return done

    def map(self, task: Callable[[T], R], items: Sequence[T], at_once: int) -> Iterator[R]:
        """Yield `task(item)` in order, with at most `at_once` results under way."""
        at_once = min(at_once, 2 * self.count, len(items))
        if at_once <= 1 or self.count == 1:
            yield from map(task, items)
            return
        pending: deque[Future[R]] = deque()
        for item in items:
            if len(pending) == at_once:
                yield pending.popleft().result()
            pending.append(self.submit(task, item))
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        if self.spin_pool is not None:
            self.spin_pool.dismiss()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
        self._pool, self.spin_pool, self.work_alone = None, None, 0
