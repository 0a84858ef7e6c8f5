"""The Numba twins for sparse rows."""

from kmeans_xp._kernels.numba.sparse import direct, products, rows, ties, update
from kmeans_xp._kernels.numba.twins import or_portable
from kmeans_xp._kernels.portable.update import update_centers
from kmeans_xp._kernels.sparse import costs, labels, points, sums
from kmeans_xp._runtime.dispatch import Twins

_BARE: Twins = {
    points.survey_rows: rows.survey_rows,
    points.sum_squares: direct.sum_squares,
    costs.product_costs: products.product_costs,
    costs.product_ranks: products.product_ranks,
    costs.least_rises: products.least_rises,
    costs.direct_costs: direct.direct_costs,
    labels.dense_costs: ties.dense_costs,
    sums.sum_offsets: direct.sum_offsets,
    update_centers: update.update_centers,
}
TWINS: Twins = {primitive: or_portable(primitive, twin) for primitive, twin in _BARE.items()}
