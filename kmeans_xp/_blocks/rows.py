"""Rows in blocks: all that the solver knows about data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kmeans_xp._blocks.checks import Findings
from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues

R = TypeVar("R")
T = TypeVar("T")

PerBlock: TypeAlias = list[T] | Any
"""A `T` for each block, held wherever the block is. Only its `Rows` looks inside."""


class Rows(ABC):
    """Runs a task on each block, and returns the small results in block order.

    A task is called as `task(plan, block, *its shares of kept)`. It may run in another process,
    so it uses the plan that it is given, and holds no `Rows`. Blocks are never empty.
    """

    plan: Plan
    n_rows: int
    n_features: int
    dtype: Any
    """The float type of the blocks, in the plan's namespace."""
    weighted: bool
    edges: list[int]
    """Where blocks start, and the last one ends."""
    sparse: SparseValues | None = None
    """All the rows, if they are sparse. They are then one block."""

    @property
    def is_sparse(self) -> bool:
        return self.sparse is not None

    @property
    def values_per_row(self) -> int:
        """Those that are stored, on average."""
        return self.n_features if self.sparse is None else self.sparse.values_per_row

    @abstractmethod
    def update(
        self, task: Callable[..., tuple[Any, R]], *kept: PerBlock[Any]
    ) -> tuple[PerBlock[Any], list[R]]:
        """Run a task that returns (what to keep beside the block, a small result).

        The task may overwrite `kept`, so callers go on with what is returned.
        """

    @abstractmethod
    def fold(
        self, task: Callable[..., tuple[Any, R]], join: Callable[[R, R], R], *kept: PerBlock[Any]
    ) -> tuple[PerBlock[Any], R]:
        """Like `update`, but `join` the results in block order, as they come.

        It is for results that grow with the centres or columns: a file can have many blocks.
        """

    def total(self, task: Callable[..., R], join: Callable[[R, R], R], *kept: PerBlock[Any]) -> R:
        """`fold`, for a task that only returns a result."""
        return self.fold(partial(_keep_nothing, task), join, *kept)[1]

    def map(self, task: Callable[..., R], *kept: PerBlock[Any]) -> list[R]:
        """Run a task that only returns a small result."""
        return self.update(partial(_keep_nothing, task), *kept)[1]

    def keep(self, task: Callable[..., Any], *kept: PerBlock[Any]) -> PerBlock[Any]:
        """Run a task that only returns something to keep."""
        return self.update(partial(_return_nothing, task), *kept)[0]

    @abstractmethod
    def derive(self, task: Callable[..., Any], *kept: PerBlock[Any]) -> PerBlock[Any]:
        """Keep `task(plan, *shares)`, without reading the rows."""

    @abstractmethod
    def collect(self, task: Callable[..., Array], *kept: PerBlock[Any]) -> Array:
        """Join what a task returns for each row, as a result for the user."""

    @abstractmethod
    def join(self, kept: PerBlock[Any]) -> Array:
        """Join kept per-row arrays, as a result for the user."""

    @abstractmethod
    def split(self, per_row: Array) -> PerBlock[Any]:
        """The reverse of `join`."""

    @abstractmethod
    def take(self, indices: HostArray) -> Block:
        """A few rows and their weights, in the order asked."""

    def whole(self) -> Block:
        """The table as one block, which is not copied if it is one already."""
        return self.take(np.arange(self.n_rows))

    @abstractmethod
    def pick(self, kept: PerBlock[Any], indices: HostArray) -> Array:
        """Like `take`, for kept per-row arrays."""

    @abstractmethod
    def check(self) -> Findings:
        """Check every row that has not been checked yet."""

    def largest_magnitude(self) -> float:
        return self.check().largest


def _keep_nothing(task: Callable[..., R], *arguments: Any) -> tuple[None, R]:
    return None, task(*arguments)


def _return_nothing(task: Callable[..., Any], *arguments: Any) -> tuple[Any, None]:
    return task(*arguments), None
