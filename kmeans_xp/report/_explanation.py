"""The result of `explain`, and how it reads."""

import os
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmeans_xp import selection
from kmeans_xp._arguments import Seed
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.plan import pass_work
from kmeans_xp._text import printable, text_table
from kmeans_xp._whole_file import whole_file
from kmeans_xp.report import _page
from kmeans_xp.report._segments import Segments, Source

_CLUSTERS_PER_TABLE, _MOST_PRINTED = 10, 50
# The report's own test of stability makes up to 30 refits, as this much work for each step of
# them all allows: about ten seconds. With fewer than five, it would say little.
_STABILITY_WORK, _REFITS, _REFIT_ROWS = 10**10, range(5, 31), 30_000


class Explanation:
    """What `explain` found. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    sizes : NumPy array of shape (n_clusters,)
        Rows in each cluster, leaving out those of weight 0.
    shares : NumPy array of shape (n_clusters,)
        Of all the rows, or of their weight.
    sentences : list of str
        What sets each cluster apart.
    examples : list of NumPy arrays
        `examples[c]` holds the numbers, from 0, of the rows nearest centre c, nearest first. Rows
        with missing cells come after those without.
    table : dict of str to array or list
        Tidy columns for `pandas.DataFrame`, with a line for each cluster and column or category:
        `cluster`, `size`, `column`, `category`, `statistic` ("mean", "median" or "share"),
        `value`, `overall`, and `difference`. That is the gap between the cluster's mean and the
        table's, in standard deviations of the column as the model scales it.
    """

    def __init__(self, segments: Segments, examples: list[HostArray], source: Source) -> None:
        self._segments, self._source = segments, source
        self.sizes, self.shares, self.examples = segments.sizes, segments.shares, examples
        self.sentences = [segments.sentence(cluster) for cluster in range(len(examples))]

    @property
    def table(self) -> dict[str, Any]:
        figures, k = self._segments.figures, len(self.sizes)

        def of_figures(field: str) -> list[Any]:
            return [getattr(figure, field) for figure in figures]

        categories = [None if each is None else str(each) for each in of_figures("category")]
        return {
            "cluster": np.arange(k).repeat(len(figures)),
            "size": self.sizes.repeat(len(figures)),
            "column": of_figures("column") * k,
            "category": categories * k,
            "statistic": of_figures("statistic") * k,
            "value": np.ravel(of_figures("values"), order="F"),
            "overall": np.tile(of_figures("overall"), k),
            "difference": np.ravel(of_figures("differences"), order="F"),
        }

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        sweep: selection.Sweep | None = None,
        notes: Sequence[str] = (),
        stability: Any = "auto",
        random_state: Seed = 0,
    ) -> None:
        """Write the report: one HTML page that needs no other file.

        It leads with a card for each segment. The profile, a picture and diagnostics follow.
        Pictures need matplotlib; without it, the page says so in their place.

        Parameters
        ----------
        path : str or path
        title : str, default=None
            None gives the numbers of segments and rows.
        sweep : Sweep, default=None
            The result of `choose_k`, to show how k was chosen.
        notes : list of str, default=()
            Lines of plain text for the diagnostics.
        stability : "auto", None or array of shape (n_clusters,), default="auto"
            The result of `kmeans_xp.stability`. "auto" computes it, with fewer refits or none for
            a very large model, and None leaves it out.
        random_state : int, Generator, RandomState or None, default=0
            Seeds those refits.
        """
        if sweep is not None and not isinstance(sweep, selection.Sweep):
            raise TypeError(f"sweep must be the result of choose_k; got a {type(sweep).__name__}.")
        notes = [notes] if isinstance(notes, str) else notes
        with whole_file(path) as file:
            if isinstance(stability, str) and stability == "auto":
                stability = self._test_stability(random_state)
            elif stability is not None and np.shape(stability) != self.sizes.shape:
                raise ValueError(
                    f"stability must be 'auto', None, or {len(self.sizes)} numbers, as "
                    "kmeans_xp.stability returns them."
                )
            page = _page.report(self._segments, self._source, title, stability, sweep, notes)
            file.write(page.encode(errors="replace"))

    def _test_stability(self, random_state: Seed) -> HostArray | None:
        model, table, weights, _ = self._source
        work = pass_work(min(table.shape[0], _REFIT_ROWS), table.shape[1], len(self.sizes))
        n_refits = min(_STABILITY_WORK // work, _REFITS[-1])
        if n_refits not in _REFITS:
            return None
        return selection.stability(
            model, table, n_refits=n_refits, sample_weight=weights, random_state=random_state
        )

    def __repr__(self) -> str:
        segments, k = self._segments, min(len(self.sizes), _MOST_PRINTED)
        lines = []
        for cluster, typical in enumerate(segments.typical[:k]):
            (name, *_), *rows = typical.cells()
            listed = ", ".join(row[0] for row in rows)
            lines.append(f"Segment {cluster}: {segments.size(cluster)}")
            for text in [self.sentences[cluster], f"Typical ({name}): {listed}"][: 1 + bool(rows)]:
                lines += textwrap.wrap(
                    printable(text), 100, initial_indent="  ", subsequent_indent="  "
                )
        profile = segments.profile(figures := segments.shown_figures())
        for first in range(2, k + 2, _CLUSTERS_PER_TABLE):
            some = [row[:2] + row[first : first + _CLUSTERS_PER_TABLE] for row in profile]
            lines += ["", text_table(some)]
        more = [f"{len(self.sizes) - k:,} more segments are in `table` and in the report."]
        return "\n".join(
            [*lines, "", segments.profile_note(figures), *more * (k < len(self.sizes))]
        )

    def _repr_html_(self) -> str:
        return _page.fragment(self._segments)
