"""The words in which code says what it allocates, so that it can be held to the budget.

Sizes are in bytes and err on the high side: every number counts as wide, whatever its type.
"""


def floats(count: int, copies: int = 1) -> int:
    """`copies` arrays of `count` floats or indices each, all alive at once."""
    return 8 * count * copies


def marks(count: int, copies: int = 1) -> int:
    """Like `floats`, for Booleans."""
    return count * copies


def one_hot(n_clusters: int) -> int:
    """A row's membership of each cluster: compared, and then made floats for a product."""
    return marks(n_clusters) + floats(n_clusters)


def how_many(room: int, each: int) -> int:
    """The items of `each` bytes that fit the `room`; but at least one, so that work can go on."""
    return max(1, room // each)


def batches(count: int, size: int) -> list[slice]:
    """Slices of at most `size` that cover `count` items."""
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]
