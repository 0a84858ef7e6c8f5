"""What is known about a model's clusters, and its tables of text."""

from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._estimators.model import Model
from kmeans_xp._io.table import Table
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import count
from kmeans_xp.report._profile import Figure
from kmeans_xp.report._sentences import formatted, heading, sentence

# A profile that people read has at most this many lines, and this many for one column's categories.
_MOST_LINES, _MOST_CATEGORIES = 60, 8


class Source(NamedTuple):
    """What was explained, for the report's picture and test of stability."""

    model: Model
    table: Table
    sample_weight: Any
    labels: Any


class TypicalRows(NamedTuple):
    headings: list[str]
    columns: list[list[Any] | HostArray]
    """The rows' identifiers, and then arrays of their numbers or lists of their categories."""

    def cells(self) -> list[list[str]]:
        ids, *values = self.columns
        whole = (int(id) if isinstance(id, float) and id.is_integer() else id for id in ids)
        texts = [
            map(str, whole),
            *(map(str, each) if isinstance(each, list) else formatted(each) for each in values),
        ]
        return [self.headings, *map(list, zip(*texts, strict=True))]


class Segments(NamedTuple):
    sizes: HostArray
    shares: HostArray
    n_left_out: int
    figures: list[Figure]
    traits: list[list[int]]
    """For each cluster, the positions of the figures that set it apart."""
    typical: list[TypicalRows]

    def sentence(self, cluster: int) -> str:
        traits = [self.figures[position] for position in self.traits[cluster]]
        return sentence(traits, cluster, self.sizes[cluster])

    def size(self, cluster: int) -> str:
        size, share = self.sizes[cluster], self.shares[cluster]
        percent = "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}"
        by_weight = not np.allclose(self.shares, self.sizes / self.sizes.sum())
        return f"{count(size, 'row')}, {percent}{' of the weight' * by_weight}"

    def shown_figures(self) -> list[Figure]:
        """In their order. Of many, those that differ most between clusters."""
        kept, ranks = [], dict.fromkeys((figure.column for figure in self.figures), 0)
        traits = {position for own in self.traits for position in own}
        for position, figure in enumerate(self.figures):
            ranks[figure.column] += figure.statistic == "share"
            if ranks[figure.column] <= _MOST_CATEGORIES or position in traits:
                kept.append(figure)
        spreads = np.array([self.shares @ figure.differences**2 for figure in kept])
        return [kept[j] for j in np.sort(np.argsort(-spreads, stable=True)[:_MOST_LINES])]

    def profile(self, figures: list[Figure]) -> list[list[str]]:
        """A line for each figure: its name, its value overall, and that in each cluster."""
        return [
            ["segment", "all", *map(str, range(len(self.sizes)))],
            ["rows", *(f"{size:,}" for size in (self.sizes.sum(), *self.sizes))],
            *(
                [
                    heading(figure.column, figure.category),
                    *formatted(np.append(figure.overall, figure.values), figure.statistic),
                ]
                for figure in figures
            ),
        ]

    def profile_note(self, figures: list[Figure]) -> str:
        note = f"Numbers are {self.figures[0].statistic}s, in the table's own units."
        if len(figures) < len(self.figures):
            note += f" These are the {len(figures)} most telling of {len(self.figures):,} lines."
        if self.n_left_out:
            note += f" Rows in no segment, for lack of values or of weight: {self.n_left_out:,}."
        return note
