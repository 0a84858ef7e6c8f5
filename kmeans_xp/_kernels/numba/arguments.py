"""The types of a kernel's parameters. Arrays other than the table are flat and contiguous."""

from typing import Annotated, Any, TypeAlias

Table: TypeAlias = Annotated[Any, "table"]
Reals: TypeAlias = Annotated[Any, "reals"]
"""In the table's float type."""
Singles: TypeAlias = Annotated[Any, "singles"]
Doubles: TypeAlias = Annotated[Any, "doubles"]
Int32s: TypeAlias = Annotated[Any, "int32s"]
Int64s: TypeAlias = Annotated[Any, "int64s"]
Int: TypeAlias = Annotated[int, "int"]
Float: TypeAlias = Annotated[float, "float"]
