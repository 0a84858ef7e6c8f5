"""The types of a kernel's parameters. Arrays are flat and contiguous, unless named as tables.

A parameter may also be a `NamedTuple` whose fields have these types.
"""

from typing import Annotated, Any, TypeAlias

import numba
import numpy as np
from numba.extending import models, register_model

Table: TypeAlias = Annotated[Any, "table"]
"""Two-dimensional, in any memory layout. Its float type is the one a kernel is compiled for."""
DoubleTable: TypeAlias = Annotated[Any, "double table"]
Reals: TypeAlias = Annotated[Any, "reals"]
"""In the table's float type."""
Singles: TypeAlias = Annotated[Any, "singles"]
Doubles: TypeAlias = Annotated[Any, "doubles"]
Int32s: TypeAlias = Annotated[Any, "int32s"]
Int64s: TypeAlias = Annotated[Any, "int64s"]
Int: TypeAlias = Annotated[int, "int"]
Float: TypeAlias = Annotated[float, "float"]


class _Record(numba.types.NamedTuple):  # type: ignore[misc]
    """Unlike Numba's own named tuple, it takes any values that its fields would take alone."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        if getattr(other, "instance_class", None) is not self.instance_class:
            return None
        conversions = [context.can_convert(*pair) for pair in zip(other, self, strict=True)]
        return None if None in conversions else max(conversions)


register_model(_Record)(models.TupleModel)


def numba_type(annotation: Any, dtype: np.dtype[Any]) -> Any:
    """What a parameter's annotation stands for, in a kernel for tables of `dtype`."""
    if isinstance(annotation, numba.types.Type):
        return annotation
    if isinstance(annotation, type):
        fields = [numba_type(field, dtype) for field in annotation.__annotations__.values()]
        return _Record(fields, annotation)

    # Read-only types accept writable arrays too, and kernels write through pointers.
    def array(element: Any, dimensions: int = 1, layout: str = "C") -> Any:
        return numba.types.Array(element, dimensions, layout, readonly=True)

    real = numba.from_dtype(dtype)
    return {
        "table": array(real, 2, "A"),
        "double table": array(numba.float64, 2, "A"),
        "reals": array(real),
        "singles": array(numba.float32),
        "doubles": array(numba.float64),
        "int32s": array(numba.int32),
        "int64s": array(numba.int64),
        "int": numba.intp,
        "float": numba.float64,
    }[annotation.__metadata__[0]]
