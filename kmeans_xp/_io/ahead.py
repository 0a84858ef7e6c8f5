"""Reading ahead: the next block is fetched while the caller works on this one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


def read_ahead(fetches: Iterable[Callable[[], T]]) -> Iterator[T]:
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
