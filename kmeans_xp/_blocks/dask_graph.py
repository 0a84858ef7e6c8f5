"""Builds and runs Dask graphs that have one task per block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler, optimize
from dask.core import flatten
from dask.task_spec import DataNode, Task, TaskRef

Graph = dict[Any, Any]

# With fewer, the tasks that join would add to the time that scheduling takes.
_JOINED_AT_ONCE = 8


@dataclass(frozen=True)
class Shares:
    """A value for each block: a key of `graph`, or a call on such keys."""

    graph: Graph
    nodes: list[Any]

    @staticmethod
    def of_chunks(array: Any) -> "Shares":
        """The chunks of an array that is split by rows only, leaving out empty ones."""
        (array,) = optimize(array)
        keys = zip(flatten(array.__dask_keys__()), array.chunks[0], strict=True)
        return Shares(dict(array.dask), [TaskRef(key) for key, length in keys if length])

    @staticmethod
    def constants(values: Iterable[Any]) -> "Shares":
        return Shares({}, list(values))

    def only(self, blocks: Iterable[int]) -> "Shares":
        return Shares(self.graph, [self.nodes[block] for block in blocks])

    def named(self, prefix: str) -> "Shares":
        """Make each call a task of its own. Dask learns how long tasks take by their prefix."""
        name = f"kmeans_xp_{prefix}-{uuid4().hex}"
        tasks = {
            (name, number): Task((name, number), call.func, *call.args)
            for number, call in enumerate(self.nodes)
        }
        return Shares(self.graph | tasks, [TaskRef(key) for key in tasks])

    def folded(self, join: Callable[[Any, Any], Any]) -> "Shares":
        """One key for all the values, joined in order. Each is dropped soon after it is made."""
        name, graph = f"kmeans_xp_fold-{uuid4().hex}", dict(self.graph)
        so_far: list[Any] = []
        for first in range(0, len(self.nodes), _JOINED_AT_ONCE):
            key, some = (name, first), self.nodes[first : first + _JOINED_AT_ONCE]
            graph[key] = Task(key, _reduce, join, *so_far, *some)
            so_far = [TaskRef(key)]
        return Shares(graph, so_far)

    @property
    def keys(self) -> list[Any]:
        return [node.key for node in self.nodes]


def each(function: Callable[..., Any], *arguments: Shares) -> Shares:
    """`function` of each block's arguments. It will run inside whichever task uses its result."""
    graph: Graph = {}
    for shares in arguments:
        graph |= shares.graph
    by_block = zip(*(shares.nodes for shares in arguments), strict=True)
    unique = _Unique(function)
    return Shares(graph, [Task(None, unique, *nodes) for nodes in by_block])


def _reduce(join: Callable[[Any, Any], Any], *values: Any) -> Any:
    return reduce(join, values)


class _Unique:
    """A function that Dask does not pickle again, for every task, just to hash it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._token = function, uuid4().hex

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __dask_tokenize__(self) -> str:
        return self._token


_NOTHING = Shares({}, [])


class Scheduler:
    """Whichever scheduler Dask would use for an array."""

    def __init__(self, array: Any, n_threads: int) -> None:
        self._get: Any = get_scheduler(collections=[array])
        self._client: Any = getattr(self._get, "__self__", None)
        self._n_threads = n_threads
        self.is_cluster = hasattr(self._client, "gather")

    def hold(self, shares: Shares) -> Shares:
        return self.run(_NOTHING, shares)[0]

    def run(self, fetch: Shares, hold: Shares = _NOTHING) -> tuple[Shares, list[Any]]:
        """Compute both, which must be keys. `hold` stays where it is made, and `fetch` comes here.

        Nothing is ever scattered to a cluster, so it can compute again whatever it loses.
        """
        graph, keys, count = hold.graph | fetch.graph, hold.keys + fetch.keys, len(hold.nodes)
        if self.is_cluster:
            found = self._get(graph, keys, sync=False)
            held, fetched = found[:count], self._client.gather(found[count:])
        else:
            found = self._get(
                graph, keys, num_workers=dask.config.get("num_workers", self._n_threads)
            )
            held, fetched = map(DataNode, keys, found[:count]), found[count:]
        return Shares(dict(zip(hold.keys, held, strict=True)), hold.nodes), list(fetched)
