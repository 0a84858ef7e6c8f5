"""Swaps a primitive for its fused twin, where the plan's kernels have one."""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec, TypeVar

from kmeans_xp._runtime.plan import Plan

P = ParamSpec("P")
R = TypeVar("R")


def primitive(portable: Callable[Concatenate[Plan, P], R]) -> Callable[Concatenate[Plan, P], R]:
    """Mark the portable definition of a primitive.

    The twin of `primitives.topic.name` is `<plan.kernels>.topic.name`, with the same signature.
    """

    @cache
    def version(kernels: str | None) -> Callable[Concatenate[Plan, P], R]:
        module = portable.__module__.replace(".portable.", f".{kernels}.")
        if kernels is None or find_spec(module) is None:
            return portable
        return getattr(import_module(module), portable.__name__, portable)

    @wraps(portable)
    def dispatch(plan: Plan, /, *arguments: Any, **options: Any) -> R:
        return version(plan.kernels)(plan, *arguments, **options)

    return dispatch
