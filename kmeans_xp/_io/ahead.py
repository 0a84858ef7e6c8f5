"""Reading ahead: the next block is fetched while the caller works on this one."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from itertools import repeat
from typing import TypeVar

from kmeans_xp._runtime.threads import Workers

T = TypeVar("T")
R = TypeVar("R")


def read_ahead(fetches: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
    """Yield each `fetch()` in order, while another thread runs the next.

    `fetches` itself is advanced on the caller's thread.
    """
    due = None
    with ThreadPoolExecutor(1, thread_name_prefix="kmeans_xp_reader") as reader:
        for fetch in fetches:
            ready, due = due, reader.submit(copy_context().run, fetch)
            if ready is not None:
                yield ready.result()
    # Callers need not ask past the last block, so the thread has to be gone by then.
    if due is not None:
        yield due.result()


def each_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """`read_ahead` for an iterator of unknown length, none of whose items is None."""

    def fetch() -> T | None:
        return next(items, None)

    with closing(read_ahead(repeat(fetch))) as fetched:
        while (item := next(fetched)) is not None:
            yield item


def map_ahead(
    task: Callable[[T], R], items: Iterable[T], n_threads: int
) -> Iterator[tuple[T, Callable[[], R]]]:
    """Each item, with what waits for `task(item)`, while threads work on the next items."""
    pending: deque[tuple[T, Callable[[], R]]] = deque()
    with closing(Workers(n_threads)) as workers:
        for item in items:
            pending.append((item, workers.submit(task, item).result))
            if len(pending) >= 2 * n_threads:
                yield pending.popleft()
        yield from pending
