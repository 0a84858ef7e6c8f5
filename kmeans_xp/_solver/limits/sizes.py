"""The limits themselves, and the checks that they can be met."""

from typing import NamedTuple

from kmeans_xp._arguments import check_integer
from kmeans_xp._blocks.local import LocalRows
from kmeans_xp._blocks.rows import Rows

# The flow keeps 24 bytes for each pair of clusters, which is 2.4 GB at this many.
MOST_CLUSTERS = 10_000


class SizeLimits(NamedTuple):
    least: int
    most: int
    n_rows: int
    """The rows that they are meant for. Blank rows do not count."""

    def scaled_to(self, n_rows: int) -> tuple[int, int]:
        """The least and most rows of a cluster in a sample, rounded so that they can be met."""
        return self.least * n_rows // self.n_rows, -(-self.most * n_rows // self.n_rows)


def check_size_limits(
    size_min: object, size_max: object, n_clusters: int, rows: Rows, n_blank: int = 0
) -> SizeLimits | None:
    """The limits that a user has asked for, or None if any assignment would meet them."""
    n_rows = rows.n_rows - n_blank
    least = 0 if size_min is None else check_integer("size_min", size_min, 0)
    most = n_rows if size_max is None else check_integer("size_max", size_max)
    have = f"X has {n_rows:,}" + (f", besides {n_blank:,} blank ones" if n_blank else "")
    if size_max is not None and least > most:
        raise ValueError(f"size_min={least} is more than size_max={most}.")
    if least * n_clusters > n_rows:
        raise ValueError(
            f"size_min={least} cannot be met: {n_clusters} clusters x {least:,} = "
            f"{least * n_clusters:,} rows, but {have}. It can be {n_rows // n_clusters} at most."
        )
    if most * n_clusters < n_rows:
        raise ValueError(
            f"size_max={most} cannot be met: {n_clusters} clusters x {most:,} = "
            f"{most * n_clusters:,} rows, but {have}. "
            f"It must be {-(-n_rows // n_clusters)} at least."
        )
    if n_clusters == 1 or (least == 0 and most >= n_rows):
        return None
    if not isinstance(rows, LocalRows):
        raise ValueError(
            "size_min and size_max do not work on Dask collections, since each row's cluster then "
            "depends on all the others. Pass X.compute(), or the path of a Parquet or .npy file."
        )
    if n_clusters > MOST_CLUSTERS:
        raise ValueError(
            f"size_min and size_max work with up to {MOST_CLUSTERS:,} clusters; got {n_clusters:,}."
        )
    return SizeLimits(least, min(most, n_rows), n_rows)
