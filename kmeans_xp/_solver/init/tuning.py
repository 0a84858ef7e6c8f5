"""The constants of the default search, and the cost model that sizes it for a device.

Effort is counted in estimated microseconds and never by the clock, so a seed fixes the result.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kmeans_xp._blocks.rows import Rows
from kmeans_xp._runtime.memory import floats, how_many

# Seeds

SEEDS_PER_CENTER = 2
"""At twice k, drawing by cost has reached nearly every separate group of ordinary size."""
SEEDING_ROUNDS = 6
"""Each round is a pass. With fewer, too many seeds of one round land in the same group."""
FEW_CELLS = 2048
"""With no more values in the centres, `two_nearest` beats a screen and a second pass."""

# Splitting and merging

FAR = 3
"""A row that costs this many times its cluster's mean may belong to a group of its own."""
FAR_BOOST = 8
"""How much likelier than by cost the farthest rows are drawn. More lets outliers hide groups."""
MERGE_LEEWAY = 1.5
"""A round merges pairs up to this much dearer than those it is sure of, which saves rounds."""
ABSORBED_SHARE = 0.25
"""A cluster takes in further ones until they weigh this share of it; then it is measured anew."""

# Repairing and breathing

CHANCE_ROWS = 1
"""With many columns, a swap may gain the cost of this many rows without finding any group."""
REPAIR_STEPS = 2
"""Separate groups settle at once, and on anything else the steps would be taken again later."""
LEAST_PROMISE = 1e-3
"""Swaps that promise this share of the inertia are made even when no effort is left."""
LEAST_GAIN = 1e-3
"""A breath that gains less than this share has failed."""
PLATEAU = 4e-3
"""The next breath starts from any outcome this close to the best, to cross flat ground."""
SAME = 2e-5
"""Outcomes this close are the same optimum. Meeting it again suggests there is no better one."""
DEPTHS, DEEP_SHARE = (2, 8), 1 / 5
"""A breath adds this share of k, less after each failure, and in the end a number in this range.
Shallower ones seldom leave an optimum, and deeper ones spoil as much as they mend."""
MOST_FAILURES = 12
"""Of breaths in that range. Later ones seldom gain."""
FIRST_STEPS, STEPS_IN, STEPS_OUT = 10, 3, 10
"""The most Lloyd steps after seeding, splitting and merging: enough to rank the outcomes."""
BREATH_TOL = 5e-4
"""Half of `LEAST_GAIN`, since finer steps would not change the verdict."""
OVERSHOOT = 0.4
"""How far past its target a centre is moved, as a share of its step. More makes centres swing."""
GAIN_NOISE = 0.5
"""The spread of the log of a random factor on each gain, so that other clusters get their turn."""
SHAKES = 0.4, 0.8
"""How far a shake moves centres, in cluster radii. Less leads back; more loses the optimum."""
SWEEP_SHARE = 0.5
"""A start from a neighbouring k needs only this share of a lone search's effort."""

# Samples

LEAST_SAMPLE, SEEDING_ROWS_PER_CENTER = 2048, 32
"""Enough for the mean of a group to lie near its true one, and for a split to find its axis."""
ROWS_PER_CENTER, ROWS_PER_COLUMN = 48, 5
"""To rank optima, a centre needs this many rows and this many more for each column."""
FREE_STEPS, AMPLE_TO_RANK = 1.2, 2000
"""More rows are taken while they cost under this many empty steps, up to this many a centre."""
WORTH_SAMPLING = 1.8
"""A table under this many times the sample's size is taken whole, which spares a pass."""
_LEAST_BYTES = 2**24
"""`LEAST_SAMPLE` may pass a small budget, but by no more than this."""
LEAST_BY_COST, BY_COST_PER_CENTER = 1024, 8
"""Rows drawn by cost. A group that holds 1% of the cost, or a cluster's worth, is then hit."""
LEAST_SUPPORT = 4
"""A centre with fewer sampled rows may stand for outliers, whose weight the sample overrates."""
HIDING_FACTOR, MOST_ROUNDS = 1.3, 3
"""If repairs cut the cost by this factor, what they mended may have hidden more from the draws."""
GROWTH = 6
"""From one refining sample to the next, so that all the smaller ones cost a fifth of the last."""
AMPLE_PER_CENTER = 20_000
"""With this many rows each, centres cost the table about as little extra as the default `tol`."""
REFINING_STEPS, REFINING_TOL = 40, 6e-5
"""For each sample. A smaller gain would fit its noise rather than the table."""
LAST_TOL = 2e-4
"""Down to this gain a step, momentum saves more plain steps than it takes."""
ROWS_PER_CELL = 8
"""If a sample has fewer rows for each value of the centres, its optimum is not the table's."""
CREEPING_STEPS = 8
"""A run this long is creeping along a plateau, where momentum beats plain steps by far."""
CREEPING_BUDGETS = 64
"""Creeping on all rows gains hundredths of a percent, so it may read only this many budgets."""
CREEPING_TOL = 1.5e-6
"""Plain steps stop at the default `tol` on a plateau, though many more would add up to a gain."""
GPU_STEPS, GPU_REFINING, GPU_TOL = 16, 5000, 6e-6
"""A GPU ends on all rows, with this many steps and as many more as take this long at most."""
DRAWING_SHARE = 5e-4
"""The host's time to draw a row for a GPU, shared among the steps that are taken on it."""

# Effort

BASE_EFFORT, EFFORT_POWER = 3200, 0.4
"""What any search on a CPU may spend, times k to this power: too little for a user to notice."""
TINY_EFFORT = 5
"""Or times k squared and the root of the rows, if that is less."""
SAMPLE_STEPS, EFFORT_STEPS = 95, 16
"""A larger job may add the lesser of these many steps on the sample and on all rows."""
GPU_EFFORT, GPU_EFFORT_STEPS = 9000, 5
"""On a GPU, where a move costs fifteen steps, only this and these many steps on all rows."""

# k-means++

LEAST_POOL, POOL_PER_CENTER = 1024, 32
"""The rows on which candidates are judged. Seeds cost up to about 1% more than if all were."""
POOL_TRIALS = 2
"""These many more candidates win that back, and are cheap on a pool."""
POOL_SHARE = 0.1
"""A pool serves until this share of its cost is left. After that, too few of its rows count."""

# One column

CUT_CANDIDATES = 48
"""On each side of a cut. Their spacing misjudges an optimum by about 0.02% at most."""
CUT_REACHES = 1, 1 / 16
"""How far into its neighbours a cut may move: first to find the optimum, then to fit it."""


class Speeds(NamedTuple):
    """What work costs on a kind of device, in microseconds, and how much of it to do there."""

    step: float
    """A Lloyd step, however few its rows."""
    cell: float
    """Updating one value of a centre."""
    column: float
    """Reading one value of a row."""
    term: float
    """One value of a row against one centre."""
    padding: int
    """Comparing a row with a centre costs as much as this many values more."""
    move: float
    """A split and a merge, however few their rows."""
    host_row: float
    """Their bookkeeping for each row. It is done on the host, whatever the device."""
    host_cell: float
    """The same, for each value of each centre."""
    rows_per_center: int
    """The most to search on. On a GPU, steps on all rows are cheaper than the host's share."""
    most_rows: float
    """In any sample, since its row numbers are drawn on the host."""


CPU = Speeds(55, 5e-3, 6e-5, 7e-6, 8, 450, 0.035, 0.02, rows_per_center=128, most_rows=math.inf)
GPU = Speeds(170, 1e-4, 1.2e-6, 4e-9, 48, 2500, 0.1, 0.1, rows_per_center=32, most_rows=900_000)


@dataclass(frozen=True)
class CostModel:
    """The sizes and the effort of a search for `n_clusters` among `rows`."""

    rows: Rows
    n_clusters: int

    @property
    def on_gpu(self) -> bool:
        return not self.rows.plan.device.on_host

    @property
    def speeds(self) -> Speeds:
        return GPU if self.on_gpu else CPU

    def step(self, n_rows: float) -> float:
        """A Lloyd step on this many of the rows."""
        n_cells = self.n_clusters * self.rows.n_features
        return self.speeds.step + n_cells * self.speeds.cell + n_rows * self._row

    def run(self, n_rows: int, n_steps: int) -> float:
        # The first assignment can skip no row, and has to sum them all.
        return (n_steps + 2.5) * self.step(n_rows)

    def move(self, n_rows: int) -> float:
        speeds, n_cells = self.speeds, self.n_clusters * self.rows.n_features
        return speeds.move + n_rows * speeds.host_row + n_cells * speeds.host_cell

    @property
    def _row(self) -> float:
        speeds, width = self.speeds, self.rows.values_per_row
        compared = self.n_clusters * (width + speeds.padding) * speeds.term
        return (width + 12) * speeds.column + compared

    def effort(self) -> float:
        """What the search on the sample may cost. Only repairs go beyond it."""
        whole = self.step(self.rows.n_rows)
        if self.on_gpu:
            return GPU_EFFORT + GPU_EFFORT_STEPS * whole
        sampled = self.step(self.first_size()) - self.step(0)
        base = BASE_EFFORT * math.pow(self.n_clusters, EFFORT_POWER)
        # A user who fits tiny tables fits many, and their optima are easy to find.
        base = min(base, TINY_EFFORT * self.n_clusters**2 * math.sqrt(self.rows.n_rows))
        return base + min(SAMPLE_STEPS * sampled, max(4 * base, EFFORT_STEPS * whole))

    def seeding_size(self) -> int:
        """The rows to draw seeds from. Groups that they miss are found by their cost later."""
        return self.sample_or_all(max(LEAST_SAMPLE, SEEDING_ROWS_PER_CENTER * self.n_clusters))

    def first_size(self) -> int:
        """The rows to search on: enough to tell a good optimum from a poor one."""
        per_center = ROWS_PER_CENTER + ROWS_PER_COLUMN * self.rows.n_features
        per_center = min(per_center, self.speeds.rows_per_center)
        # On a GPU, the host's share of a move, spread over its 20 steps, is what a row costs.
        row = self._row + self.speeds.host_row / 20 * self.on_gpu
        free = min(FREE_STEPS * self.speeds.step / row, AMPLE_TO_RANK * self.n_clusters)
        return self.sample_or_all(int(max(2 * LEAST_SAMPLE, per_center * self.n_clusters, free)))

    def pool_size(self) -> int:
        """The rows among which k-means++ picks between two passes."""
        return self.sample_or_all(max(LEAST_POOL, POOL_PER_CENTER * self.n_clusters))

    def largest_size(self) -> int:
        """The sample on which a step, with its share of the draw, costs a quarter of one on all."""
        if not self.on_gpu:
            return min(self.rows.n_rows // 4, self.affordable_size())
        spare = self.step(self.rows.n_rows) / 4 - self.step(0)
        return int(min(spare / (self._row + DRAWING_SHARE), self.affordable_size()))

    def affordable_size(self) -> int:
        """The most sampled rows that the budget allows, unless that is too few to search on."""
        # While it is drawn, a sample exists up to three times over, and draws by cost add to it.
        each = 4 * self.row_bytes + floats(16)
        most = min(how_many(self.rows.plan.budget, each), self.speeds.most_rows)
        least = min(LEAST_SAMPLE, how_many(_LEAST_BYTES, each))
        return int(max(most, least, 8 * self.n_clusters))

    def sample_or_all(self, size: int, worth: float = WORTH_SAMPLING) -> int:
        """`size` within the budget; or all the rows, if they are under `worth` times as many."""
        n_rows, affordable = self.rows.n_rows, self.affordable_size()
        return n_rows if n_rows <= min(worth * size, 2 * affordable) else min(size, affordable)

    @property
    def row_bytes(self) -> int:
        rows = self.rows
        return int(rows.values_per_row * rows.plan.xp.finfo(rows.dtype).bits // 8)
