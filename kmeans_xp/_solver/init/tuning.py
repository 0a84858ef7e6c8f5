"""The constants of the default search, and the cost model that sizes it for a device.

Effort is counted in estimated microseconds and never by the clock, so a seed fixes the result.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kmeans_xp._blocks.rows import Rows

# Seeds

SEEDS_PER_CENTER = 2
"""At twice k, drawing by cost has reached nearly every separate group of ordinary size."""
SEEDING_ROUNDS = 6
"""Each round is a pass. With fewer, too many seeds of one round land in the same group."""

# Splitting and merging

FAR = 3
"""A row that costs this many times its cluster's mean may belong to a group of its own."""
FAR_BOOST = 8
"""How much likelier than by cost the farthest rows are drawn. More lets outliers hide groups."""
MERGE_LEEWAY = 1.5
"""A round merges pairs up to this much dearer than those it is sure of, which saves rounds."""
ABSORBED_SHARE = 0.25
"""A cluster takes in further ones until they weigh this share of it; then it is measured anew."""

# Breathing

LEAST_PROMISE = 1e-3
"""Swaps that promise this share of the inertia are made even when no effort is left."""
LEAST_GAIN = 1e-3
"""A breath that gains less than this share has failed."""
PLATEAU = 4e-3
"""The next breath starts from any outcome this close to the best, to cross flat ground."""
SAME = 2e-5
"""Outcomes this close are the same optimum. Meeting it again suggests there is no better one."""
SHALLOW = 5
"""Failures shrink a breath to this many centres. From then on its depth is drawn at random."""
MOST_FAILURES = 12
"""Of shallow breaths. Later ones seldom gain."""
FIRST_STEPS, STEPS_IN, STEPS_OUT = 10, 4, 6
"""The most Lloyd steps after seeding, splitting and merging: enough to rank the outcomes."""
BREATH_TOL = 5e-4
"""Half of `LEAST_GAIN`, since finer steps would not change the verdict."""
OVERSHOOT = 0.2
"""How far past its target a centre is moved, as a share of its step. More makes centres swing."""
SWEEP_SHARE = 0.5
"""A start from a neighbouring k needs only this share of a lone search's effort."""

# Samples

LEAST_BY_COST, BY_COST_PER_CENTER = 512, 8
"""Rows drawn by cost. A group that holds 1% of the cost, or a cluster's worth, is then hit."""
LEAST_SUPPORT = 4
"""A centre with fewer sampled rows may stand for outliers, whose weight the sample overrates."""
HIDING_FACTOR = 4
"""If repairs cut the cost by this factor, what they mended may have hidden more from the draws."""
GROWTH = 6
"""From one refining sample to the next, so that all the smaller ones cost a fifth of the last."""
AMPLE_PER_CENTER = 20_000
"""With this many rows each, centres cost the table about as little extra as the default `tol`."""
REFINING_STEPS, REFINING_TOL = 40, 6e-5
"""For each sample. A smaller gain would fit its noise rather than the table."""
CREEPING_STEPS = 8
"""A run this long is creeping along a plateau, where momentum beats plain steps by far."""
CREEPING_BUDGETS = 64
"""Creeping on all rows gains hundredths of a percent, so it may read only this many budgets."""

# One column

CUT_CANDIDATES = 48
"""On each side of a cut. Their spacing misjudges an optimum by about 0.02% at most."""
CUT_REACHES = 1, 1 / 16
"""How far into its neighbours a cut may move: first to find the optimum, then to fit it."""


class Speeds(NamedTuple):
    """What work costs on a kind of device, in microseconds, and what the search may spend there."""

    step: float
    """A Lloyd step, however few its rows."""
    byte: float
    """Reading a byte of the rows."""
    term: float
    """One column of one row against one centre."""
    least_width: int
    """Narrower rows are no quicker."""
    move: float
    """A split and a merge, however few their rows."""
    base_effort: float
    """What any search may spend, times the root of k."""
    most_rows: float
    """In a sample. Its row numbers are drawn on the host."""


CPU = Speeds(50, 5e-5, 1.2e-5, 10, 500, 2500, math.inf)
GPU = Speeds(200, 5e-7, 1e-8, 25, 2500, 3000, 900_000)
_HOST_ROW = 0.05
"""The bookkeeping of a split, for each row. It is done on the host whatever the device."""


@dataclass(frozen=True)
class CostModel:
    """The sizes and the effort of a search for `n_clusters` among `rows`."""

    rows: Rows
    n_clusters: int

    @property
    def speeds(self) -> Speeds:
        return CPU if self.rows.plan.device.on_host else GPU

    def step(self, n_rows: float) -> float:
        speeds, width = self.speeds, self.rows.n_features
        row = (4 * width + 100) * speeds.byte
        row += self.n_clusters * max(width, speeds.least_width) * speeds.term
        return speeds.step + n_rows * row

    def move(self, n_rows: int) -> float:
        return self.speeds.move + n_rows * _HOST_ROW

    def effort(self) -> float:
        """What breaths taken on the off chance may cost: a fixed amount, and more for a big job."""
        base, idle = self.speeds.base_effort * math.sqrt(self.n_clusters), self.step(0)
        sampled, whole = self.step(self.first_size()), self.step(self.rows.n_rows)
        return base + min(120 * (sampled - idle), max(4 * base, 5 * whole))

    def first_size(self) -> int:
        """The rows to search on: enough to tell a good optimum from a poor one."""
        n_rows, affordable = self.rows.n_rows, self.affordable_size()
        per_center = min(48 + 5 * self.rows.n_features, 128)
        size = max(4096, per_center * self.n_clusters)
        return n_rows if n_rows <= min(1.6 * size, affordable) else min(size, affordable)

    def affordable_size(self) -> int:
        """The most sampled rows that the budget allows, unless that is too few to search on."""
        # While it is drawn, a sample exists up to three times over.
        most = min(self.rows.plan.budget // (3 * self.row_bytes + 128), self.speeds.most_rows)
        return max(int(most), 8 * self.n_clusters, 2048)

    @property
    def row_bytes(self) -> int:
        return int(self.rows.n_features * self.rows.plan.xp.finfo(self.rows.dtype).bits // 8)
