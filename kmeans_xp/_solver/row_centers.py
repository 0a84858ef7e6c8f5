"""The one place where rows of the table become centres."""

from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.plan import Plan


def rows_as_centers(plan: Plan, block: Block) -> Array:
    """A dense, finite centre on each row, in the rows' float type. It is not yet embedded."""
    return block.values
