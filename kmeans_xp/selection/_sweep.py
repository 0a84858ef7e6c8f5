"""The result of `choose_k`, and how it reads."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import format_cell, html_table, text_table

_HEADINGS = {
    "inertia": "inertia",
    "distortion": "distortion",
    "silhouette": "silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "davies_bouldin": "Davies-Bouldin",
    "bic": "BIC",
    "smallest_cluster": "smallest",
}


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `choose_k` found. It prints as a table.

    Attributes
    ----------
    best_k : int
        The k with the most votes. A tie goes to the criterion that comes first in `votes`.
        It is 1 if that was tried and the data is not `clustered`.
    clear : bool
        Whether to trust `best_k`: most criteria vote for it, the inertia bends there, and the data
        is `clustered`.
    shortlist : list of int
        The k worth a look, from `best_k` down by votes. It holds only `best_k` if that is `clear`.
    model : KMeans
        The model for `best_k`.
    models : dict of int to KMeans
    scores : dict of str to NumPy array
        One entry per k, ready for `pandas.DataFrame`. A score that is undefined is NaN.
    votes : dict of str to int or None
        Each criterion's k, or None where it has no answer or goes on improving past the range.
    clustered : bool
        False where the data splits no more cleanly than a single cloud of its shape.
    silhouette : {"exact", "estimate", None}
    """

    best_k: int
    models: dict[int, KMeans]
    scores: dict[str, HostArray]
    votes: dict[str, int | None]
    clustered: bool
    silhouette: str | None
    # The defaults serve sweeps that were pickled before these fields existed.
    clear: bool = False
    shortlist: Sequence[int] = ()
    _beyond: int = 0
    """1 or -1 if most criteria go on improving above or below the range."""

    @property
    def model(self) -> KMeans:
        return self.models[self.best_k]

    def __repr__(self) -> str:
        return "\n".join([text_table(self._cells()), "", *self._notes()])

    def _repr_html_(self) -> str:
        notes = "<br>\n".join(map(html.escape, self._notes()))
        return f"{html_table(self._cells())}\n<p>{notes}</p>"

    def _cells(self) -> list[list[str]]:
        shown = [name for name in _HEADINGS if name != "silhouette" or self.silhouette]
        lines = [["k", *(_HEADINGS[name] + "  " for name in shown)]]
        for line, k in enumerate(self.models):
            chosen = f"{k} <" if k == self.best_k else str(k)
            lines.append([chosen, *(self._cell(name, line, k) for name in shown)])
        return lines

    def _cell(self, name: str, line: int, k: int) -> str:
        value = self.scores[name][line]
        text = format_cell(value)
        if name == "silhouette" and text:
            low, high = (self.scores[f"silhouette_{end}"][line] for end in ("low", "high"))
            interval = f" ({low:.3f} to {high:.3f})" if self.silhouette == "estimate" else ""
            text = f"{value:.3f}{interval}"
        return text + (
            " *" if self.votes.get("elbow" if name == "inertia" else name) == k else "  "
        )

    def _verdict(self) -> str:
        if self.clear:
            return "The choice is clear."
        if not self.shortlist:
            return ""
        if len(self.shortlist) < 2:
            return "The choice is unclear, since neighbouring k fit about as well."
        return f"The choice is unclear. Shortlist: {', '.join(map(str, self.shortlist))}."

    def _notes(self) -> list[str]:
        ks = list(self.models)
        cast = {_HEADINGS.get(name, name): k for name, k in self.votes.items() if k is not None}
        agreeing = sum(k == self.best_k for k in cast.values())
        support = f", with {agreeing} of {len(cast)} votes (*)" if agreeing else ""
        notes = [f"Best k: {self.best_k}{support}. {self._verdict()}".strip()]
        if len(set(cast.values())) > 1:
            listed = ", ".join(f"{name} {k}" for name, k in cast.items())
            notes.append(f"The criteria disagree: {listed}.")
        if not self.clustered and ks[-1] > 1:
            notes.append(
                "The data looks like a single cloud: noise of its shape splits as cleanly."
            )
        if self._beyond:
            side = "larger" if self._beyond > 0 else "smaller"
            notes.append(f"Most criteria go on improving past the range. Try {side} k too.")
        elif self.clustered and (self.best_k == ks[-1] or self.best_k == ks[0] > 2):
            side = "larger" if self.best_k == ks[-1] else "smaller"
            notes.append(f"The best k lies at the edge of the range. Try {side} k too.")
        if self.silhouette == "estimate":
            notes.append("Silhouettes are estimates, with their 95% intervals.")
        return notes
