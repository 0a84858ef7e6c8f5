"""Which rows belong to which centre, kept up to date as the centres move."""

from functools import partial, reduce
from operator import add

from kmeans_xp._blocks.rows import PerBlock, Rows
from kmeans_xp._kernels.portable.assignment import Changes, State, Step, assign_rows
from kmeans_xp._kernels.portable.sums import COST, SIZE, WEIGHT, cluster_totals
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import Metric
from kmeans_xp._runtime.plan import Plan

# Each recount gains all the digits of a float, so this covers its whole range.
_MOST_RECOUNTS = 24


def sum_totals(rows: Rows, metric: Metric, anchors: Array, labels: PerBlock) -> Array:
    """`cluster_totals` over all blocks."""

    def of_block(plan: Plan, block: Block, block_labels: Array) -> Array:
        return cluster_totals(plan, block, metric, anchors, block_labels)

    return reduce(add, rows.map(of_block, labels))


class Partition:
    """Every row's nearest centre, and running totals for each cluster.

    Only rows that change cluster touch the totals. They are counted afresh, about the clusters'
    means, whenever what has passed through them dwarfs what they hold.
    """

    n_changed: int
    n_empty: int
    """Clusters with no weight."""
    weights: Array
    _totals: Array
    _shifts: Array
    """From each anchor to its cluster's mean."""
    _spreads: Array
    """Under a squared metric, each cluster's cost about its mean."""
    _inertia: float | None

    def __init__(self, rows: Rows, metric: Metric, centers: Array) -> None:
        self.rows, self.metric, self.centers = rows, metric, centers
        self._xp, self._place = rows.plan.xp, rows.plan.device
        self._eps = float(self._xp.finfo(self._place.wide).eps)
        self.points = self._embed(centers)
        """The centres, wide and embedded."""
        self._anchor(self.points)
        changes = self._advance(self._xp.zeros_like(self.points[:, 0]))
        self._peak_weights, self._peak_costs = changes[:, WEIGHT], changes[:, COST]
        self._accept(changes)

    @property
    def labels(self) -> PerBlock:
        return self.rows.derive(_labels_of, self._states)

    @property
    def sizes(self) -> Array:
        return self._totals[:, SIZE]

    def move(self, centers: Array) -> bool:
        """Assign the rows to new centres. Returns False, having done nothing, if none moved."""
        xp, metric = self._xp, self.metric
        points = self._embed(centers)
        steps = points - self.points
        if not xp.count_nonzero(steps):
            self.n_changed = 0
            return False
        self.centers, self.points = centers, points
        movement = xp.sqrt(xp.vecdot(steps, steps)) if metric.squared else metric.cost(xp, steps)
        self._accept(self._totals + self._advance(movement, self._states))
        return True

    def means(self, without: tuple[Block, Array] | None = None) -> Array:
        """The mean of each cluster's embedded rows, leaving out some rows with their labels."""
        if without is None:
            return self._anchors + self._shifts
        leaving = cluster_totals(self.rows.plan, without[0], self.metric, self._anchors, without[1])
        rest = self._totals - leaving
        holds = (rest[:, WEIGHT] > self.weights * self._eps**0.5)[:, None]
        rest = self._xp.where(holds, rest, self._totals)
        return self._anchors + rest[:, :SIZE] / self._nonzero(rest[:, WEIGHT])[:, None]

    def cluster_costs(self) -> Array:
        """The weighted cost of each cluster's rows at its centre."""
        if not self.metric.squared:
            return sum_totals(self.rows, self.metric, self.points, self.labels)[:, COST]
        to_mean = self._anchors - self.points + self._shifts
        return self._spreads + self.weights * self._xp.vecdot(to_mean, to_mean)

    def inertia(self) -> float:
        if self._inertia is None:
            self._inertia = max(
                0.0, self.metric.objective(float(self._xp.sum(self.cluster_costs())))
            )
        return self._inertia

    def inertia_at_means(self) -> float:
        """Under a squared metric, the inertia if each centre were its cluster's mean."""
        return max(0.0, float(self.metric.objective(float(self._xp.sum(self._spreads)))))

    def _embed(self, centers: Array) -> Array:
        return self.metric.embed(self._xp, self._place.put(centers, self._place.wide))

    def _anchor(self, anchors: Array) -> None:
        self._anchors = anchors
        # No recount can bring a row's cost below the rounding of its anchor.
        self._least_cost = self._xp.vecdot(anchors, anchors) * self._eps**2

    def _advance(self, movement: Array, *states: PerBlock) -> Array:
        task = partial(_advance_block, self.metric, Step(self.centers, movement, self._anchors))
        self._states, changes = self.rows.update(task, *states)
        self.n_changed = sum(change.n_changed for change in changes)
        return reduce(add, [change.totals for change in changes])

    def _accept(self, totals: Array) -> None:
        self._inertia = None
        for _ in range(_MOST_RECOUNTS):
            if self._digest(totals):
                return
            self._anchor(self.means())
            totals = sum_totals(self.rows, self.metric, self._anchors, self.labels)
            self._peak_weights, self._peak_costs = totals[:, WEIGHT], totals[:, COST]
        self._digest(totals)

    def _digest(self, totals: Array) -> bool:
        """Take in new totals. Returns whether three quarters of their digits can be trusted."""
        xp, sums, weights = self._xp, totals[:, :SIZE], totals[:, WEIGHT]
        self._totals, self.weights = totals, weights
        self.n_empty = weights.shape[0] - int(xp.count_nonzero(weights))
        self._shifts = sums / (self._nonzero(weights) if self.n_empty else weights)[:, None]
        allowed = self._eps**0.25
        if self.rows.weighted:
            self._peak_weights = xp.maximum(self._peak_weights, weights)
            if xp.count_nonzero(self._peak_weights * allowed > weights):
                return False
        if not self.metric.squared:
            return True
        costs = totals[:, COST]
        self._spreads = costs - xp.vecdot(self._shifts, sums)
        self._peak_costs = xp.maximum(self._peak_costs, costs)
        held = self._spreads + weights * self._least_cost
        return not xp.count_nonzero(self._peak_costs * allowed > held)

    def _nonzero(self, weights: Array) -> Array:
        return self._xp.where(weights == 0, 1.0, weights)


def _advance_block(
    metric: Metric, step: Step, plan: Plan, block: Block, state: State | None = None
) -> tuple[State, Changes]:
    return assign_rows(plan, block, metric, step, state)


def _labels_of(plan: Plan, state: State) -> Array:
    return state.labels
