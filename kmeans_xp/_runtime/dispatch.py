"""Chooses the version of a primitive that runs, by the plan's kernels and the kind of block."""

from collections.abc import Callable, Mapping
from functools import cache, wraps
from importlib import import_module
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan
from kmeans_xp._runtime.sparse import SparseValues
from kmeans_xp._runtime.threads import LOADING

P = ParamSpec("P")
R = TypeVar("R")

Twins: TypeAlias = Mapping[Callable[..., Any], Callable[..., Any]]
"""From each primitive to its twin, which has the same signature."""


@cache
def twins_of(kernels: str) -> Twins:
    """The registry in a folder of `_kernels`. It is imported late, since it loads the compiler."""
    with LOADING:
        twins: Twins = import_module(f"kmeans_xp._kernels.{kernels}.twins").TWINS
    return twins


def primitive(portable: Callable[Concatenate[Plan, P], R]) -> Callable[Concatenate[Plan, P], R]:
    """Mark a portable definition, which runs unless the plan's kernels register a twin for it.

    Where the first argument holds sparse rows, its stand-in from `_kernels/sparse` runs instead,
    unless it needs none, being built of other primitives alone.
    The definition itself stays reachable as `__wrapped__`.
    """

    @wraps(portable)
    def dispatch(plan: Plan, rows: Any, /, *arguments: Any, **options: Any) -> R:
        twin: Callable[..., R] | None = None
        if type(rows.values if type(rows) is Block else rows) is SparseValues:
            twin = twins_of("sparse").get(dispatch)
        elif plan.kernels is not None:
            twin = _registry(plan.kernels, (rows, *arguments)).get(dispatch)
            if twin is not None:
                plan.twins_run.add(portable.__name__)
        return (twin or portable)(plan, rows, *arguments, **options)

    return cast(Callable[Concatenate[Plan, P], R], dispatch)


class OfSparseRows:
    """Marks an argument that takes a primitive to its twin in `_kernels/numba/sparse`."""

    __slots__ = ()


def _registry(kernels: str, arguments: tuple[Any, ...]) -> Twins:
    for argument in arguments:
        if isinstance(argument, OfSparseRows):
            return twins_of("numba.sparse")
        if kernels != "numba" and getattr(argument, "missing", False):
            return {}  # Only Numba's twins leave out missing cells.
    return twins_of(kernels)


def host_primitive(
    portable: Callable[Concatenate[Plan, P], R],
) -> Callable[Concatenate[Plan, P], R]:
    """Like `primitive`, for a definition that takes NumPy arrays whatever the plan's device.

    One in `_kernels/<folder>` must have a twin in `_kernels/numba/<folder>`, which runs under any
    kernels.
    """
    folder = portable.__module__.split(".")[-2]

    @wraps(portable)
    def dispatch(plan: Plan, /, *arguments: Any, **options: Any) -> R:
        if plan.kernels is None or not plan.may_compile:
            return portable(plan, *arguments, **options)
        plan.twins_run.add(portable.__name__)
        twin: Callable[..., R] = twins_of(f"numba.{folder}")[dispatch]
        return twin(plan, *arguments, **options)

    return dispatch
