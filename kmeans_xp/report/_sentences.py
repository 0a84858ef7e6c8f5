"""Figures as people read them, and the sentence that says what sets a cluster apart."""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import format_alike
from kmeans_xp.report._profile import OTHER, Figure

_MOST_TRAITS = 3
# A difference under this many standard deviations, or this share of the largest, is slight.
_LEAST_DIFFERENCE, _LEAST_OF_LARGEST = 0.3, 0.25
# A column that the model did not use must also differ by this many standard errors, as chance
# seldom does. A category must cover this share of the cluster.
_STANDARD_ERRORS, _LEAST_SHARE = 3, 0.2


def heading(column: Hashable, category: Hashable | None = None) -> str:
    name = f"column {column}" if isinstance(column, int) else str(column)
    return name if category is None else f"{name}: {category}"


def formatted(values: HostArray, statistic: str | None = None) -> list[str]:
    """Numbers or shares, all with the same decimals. NaN is blank."""
    known = values[~np.isnan(values)]
    texts: Iterator[str]
    if statistic == "share":
        texts = iter(f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}" for share in known)
    elif np.all((known == known.round()) & (np.abs(known) < 1e12)):
        texts = iter(f"{value:z.0f}" for value in known)
    else:
        texts = iter(format_alike(known, digits=3))
    return ["" if math.isnan(value) else next(texts) for value in values]


def find_traits(figures: Sequence[Figure], n_used: int, sizes: HostArray) -> list[list[int]]:
    """For each cluster, the positions of the few figures that set it apart most.

    The first `n_used` are the model's columns. The best of the others is added to them.
    """
    strengths = np.abs([figure.visible_differences for figure in figures])
    strengths[strengths < _LEAST_DIFFERENCE] = 0
    own, others = strengths[:n_used], strengths[n_used:]
    own[own < _LEAST_OF_LARGEST * own.max(axis=0)] = 0
    others[others * np.sqrt(sizes) < _STANDARD_ERRORS] = 0
    for row, figure in zip(others, figures[n_used:], strict=True):
        if figure.statistic == "share":
            is_common = figure.values > max(figure.overall, _LEAST_SHARE)
            row *= is_common & (figure.category is not OTHER)

    def strongest(row: HostArray, count: int) -> list[int]:
        return [j for j in np.argsort(-row, stable=True)[:count].tolist() if row[j] > 0]

    return [
        strongest(mine, _MOST_TRAITS) + [n_used + j for j in strongest(rest, 1)]
        for mine, rest in zip(own.T, others.T, strict=True)
    ]


def sentence(traits: Sequence[Figure], cluster: int, size: int) -> str:
    if not traits:
        return "Close to the whole table in every column." if size else "No rows."
    parts: list[str] = []
    for figure in traits:
        value, overall = formatted(
            np.array([figure.values[cluster], figure.overall]), figure.statistic
        )
        name, overall = heading(figure.column), overall if parts else f"{overall} overall"
        level = "high" if figure.differences[cluster] > 0 else "low"
        level = level if parts else level.capitalize()
        if figure.statistic == "share":
            parts.append(f"{name} is {figure.category} for {value} (against {overall})")
        else:
            parts.append(f"{level} {name} ({value} against {overall})")
    return "; ".join(parts) + "."
