"""Arrow columns as numbers and as text."""

from typing import Any

import numpy as np
import pyarrow as pa

from kmeans_xp._runtime.arrays import HostArray


def holds_numbers(kind: Any) -> bool:
    types = pa.types
    tests = types.is_floating, types.is_integer, types.is_decimal, types.is_boolean, types.is_null
    return any(test(kind) for test in tests)


def holds_vectors(kind: Any) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and not pa.types.is_map(kind) and holds_numbers(kind.value_type)


def is_single_precision(kind: Any) -> bool:
    kind = kind.value_type if holds_vectors(kind) else kind
    return bool(pa.types.is_floating(kind) and kind.bit_width <= 32)


def as_floats(column: Any) -> HostArray:
    """A column as NumPy floats, with NaN for null."""
    if pa.types.is_decimal(column.type):  # Arrow's direct cast can be wrong in the last digit.
        column = column.cast(pa.string())
    numbers = column if pa.types.is_floating(column.type) else column.cast("double", safe=False)
    # `to_numpy` imports pandas, which takes longer than most fits.
    if numbers.null_count:
        return np.asarray(numbers.to_numpy(zero_copy_only=False))
    return np.from_dlpack(numbers)


def as_text(cells: Any) -> Any:
    """A column of any type as strings."""
    try:
        if not isinstance(cells.type, pa.BaseExtensionType):
            return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass  # Lists, structs and raw bytes have no cast.
    texts = [None if cell is None else str(cell) for cell in cells.to_pylist()]
    return pa.array(texts, pa.string())


def has_any_byte(cells: Any, characters: bytes) -> bool:
    """A quick test of a string column's buffer: False means that no cell has any of these."""
    data = cells.buffers()[2]
    text = b"" if data is None else data.to_pybytes()
    return any(character in text for character in characters)
