"""Scores and profiles: the sweep's curves, the silhouette, and the centres by feature."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._arguments import check_integer
from kmeans_xp._estimators.model import check_model
from kmeans_xp._extras import require
from kmeans_xp._io.labels import Coded, encode
from kmeans_xp._runtime.arrays import HOST, to_host
from kmeans_xp._text import format_alike
from kmeans_xp.metrics._inputs import is_estimator, open_labelled
from kmeans_xp.metrics._silhouette import silhouette_of_each
from kmeans_xp.plot._style import (
    ACCENT,
    INK,
    MUTED,
    PLAIN,
    feature_names,
    new_axes,
    open_frame,
    palette,
    set_title,
    shorten,
)
from kmeans_xp.selection import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLES = {
    "inertia": "Inertia",
    "distortion": "Distortion",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "bic": "BIC (lower is better)",
}
_ALWAYS_FALLING = ("inertia", "distortion")
_PROFILE_STEPS = 300
_MAX_WRITTEN = 20  # clusters in a heat map that still has room for its numbers
_MAX_DEVIATIONS = 3  # or one cluster of outliers would leave all the others pale


def sweep(sweep: Any, *, scores: str | Sequence[str] | None = None, ax: Any = None) -> Any:
    """Draw each score against k, with its vote ringed and the best k as a dashed line.

    Inertia and distortion also show their fall from the previous k, as bars.

    Parameters
    ----------
    sweep : the result of `kmeans_xp.choose_k`
    scores : str or sequence of str, default=None
        Columns of ``sweep.scores``. By default, every criterion that has values, or as many
        as there are Axes in `ax`.
    ax : matplotlib Axes or array of Axes, default=None
        One for each score.

    Returns
    -------
    1-D array of matplotlib Axes
    """
    if not isinstance(sweep, Sweep):
        raise TypeError(f"sweep must be the result of choose_k; got a {type(sweep).__name__}.")
    if scores is None:
        names = drawn_scores(sweep)[: None if ax is None else np.size(ax)]
    else:
        names = [scores] if isinstance(scores, str) else list(scores)
    if not names or not set(names) <= set(sweep.scores):
        raise ValueError(f"scores must be among {list(sweep.scores)}, got {names}.")
    if ax is None:
        n_rows = math.ceil(len(names) / 3)
        n_columns = math.ceil(len(names) / n_rows)
        ax = new_axes((4.2 * n_columns, 3.2 * n_rows), (n_rows, n_columns))
    axes = np.ravel(ax)
    if len(axes) < len(names):
        raise ValueError(f"{len(names)} scores need {len(names)} Axes, but ax holds {len(axes)}.")
    for panel, name in zip(axes, names, strict=False):
        _draw_score(panel, sweep, name)
    for spare in axes[len(names) :]:
        spare.set_visible(False)
    axes[0].legend(fontsize="small", framealpha=1, edgecolor="none")
    return axes[: len(names)]


def drawn_scores(sweep: Sweep) -> list[str]:
    return [name for name in _TITLES if np.isfinite(sweep.scores[name]).any()]


def _draw_score(ax: "Axes", sweep: Any, name: str) -> None:
    ks = sweep.scores["k"]
    values = np.where(np.isfinite(sweep.scores[name]), sweep.scores[name], np.nan)
    title = _TITLES.get(name, name)
    ax.plot(ks, values, marker="o", markersize=4, color="C0")
    if name in _ALWAYS_FALLING:
        falls = -np.diff(values) / np.diff(ks)
        ax.bar(ks[1:], falls, color="C0", alpha=0.25, label="fall from the previous k")
    low, high = (sweep.scores.get(f"{name}_{end}") for end in ("low", "high"))
    if low is not None and high is not None and np.any(high > low):
        ax.fill_between(ks, low, high, color="C0", alpha=0.2, linewidth=0)
        title = title.replace(" (", ", estimated (")
    ax.axvline(sweep.best_k, color=ACCENT, linestyle="--", label=f"best: k = {sweep.best_k}")
    if (vote := sweep.votes.get("elbow" if name == "inertia" else name)) is not None:
        ring: dict[str, Any] = {"markersize": 11, "markerfacecolor": "none", "color": INK}
        ax.plot([vote], values[ks == vote], "o", label="this score's vote", **ring)
    open_frame(ax)
    set_title(ax, title)
    ax.set_xlabel("k")
    _tick_whole_numbers(ax, ks[-1])


def _tick_whole_numbers(ax: "Axes", largest: int) -> None:
    """As many as have room along the x axis, with a gap of a digit or two between them."""
    size = require("matplotlib.font_manager", "plot").FontProperties().get_size_in_points()
    room = 72 * ax.bbox.width / ax.figure.dpi / (size * (0.65 * len(str(largest)) + 0.6))
    locator = require("matplotlib.ticker", "plot").MaxNLocator
    ax.xaxis.set_major_locator(
        locator(max(int(room), 2), steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    )


def silhouette(
    X: Any,
    labels: Any,
    *,
    metric: str | None = None,
    missing: str = "raise",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each cluster's silhouette values, sorted, with their overall mean.

    The values are exact, from every row. A large cluster is drawn from its quantiles.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    labels : n_samples labels of any type, or a fitted model
    metric : {"euclidean", "manhattan", "cosine"}, default=None
    missing : {"raise", "ignore"}, default="raise"
        These are as in `kmeans_xp.metrics.silhouette_samples`. Given a model, rows are measured as
        it measures them. As in the other plots, the model may also come first.
    ax : matplotlib Axes, default=None

    Returns
    -------
    matplotlib Axes
    """
    X, labels = (labels, X) if is_estimator(X) else (X, labels)
    with open_labelled(X, labels, metric, missing=missing, pairs=True) as opened:
        values = to_host(silhouette_of_each(opened))
        codes = to_host(opened.rows.join(opened.labelling.labels))[~np.isnan(values)]
    values, filled = values[~np.isnan(values)], np.flatnonzero(opened.labelling.sizes)
    distinct = filled if is_estimator(labels) else encode(labels).distinct[filled]
    coded = Coded(codes, distinct, opened.labelling.sizes[filled])
    every = math.ceil(len(coded.distinct) / 30)
    names = [shorten(str(name)) for name in coded.distinct[::every]]
    ax = ax or new_axes(y_labels=names)
    gap = 0.15 * len(values) / len(coded.counts)
    tops = np.cumsum(coded.counts + gap) - coded.counts - gap
    grouped = values[np.argsort(coded.codes, kind="stable")]
    shapes = map(_silhouette_shape, np.split(grouped, np.cumsum(coded.counts)[:-1]), tops)
    polygons = require("matplotlib.collections", "plot").PolyCollection
    ax.add_collection(polygons(list(shapes), color=palette(len(tops)), linewidth=0.5))
    ax.autoscale_view()
    open_frame(ax)
    ax.set_yticks((tops + coded.counts / 2)[::every], names, **PLAIN)
    ax.set_ylim(tops[-1] + coded.counts[-1] + gap, -gap)
    ax.axvline(0, color=MUTED, linewidth=0.8)
    ax.axvline(float(values.mean()), color=INK, linestyle="--")
    ax.set(xlabel="silhouette", ylabel="cluster")
    set_title(ax, f"Mean silhouette {values.mean():.3f}")
    return ax


def _silhouette_shape(values: NDArray[Any], top: float) -> NDArray[Any]:
    """The outline of one cluster's values, from the largest down. Each row is one unit high."""
    depths = np.linspace(0, len(values), min(_PROFILE_STEPS, 2 * len(values)))
    widths = np.sort(values)[::-1][np.minimum(depths.astype(int), len(values) - 1)]
    return np.column_stack([np.r_[0, widths, 0], top + np.r_[0, depths, len(values)]])


def centers(model: Any, *, ax: "Axes | None" = None, max_features: int = 40) -> "Axes":
    """Draw a heat map of the centres, by feature.

    The numbers are in the table's units. The colour is the gap between a centre and the column's
    mean, as the model measures it: in standard deviations where it scales.

    Parameters
    ----------
    model : fitted KMeans or MiniBatchKMeans
    ax : matplotlib Axes, default=None
    max_features : int, default=40
        Of more features, those where the centres differ most are shown.

    Returns
    -------
    matplotlib Axes
    """
    scaling = check_model(model)._space().scaling
    max_features = check_integer("max_features", max_features)
    scaled, values = scaling is not None, to_host(model.cluster_centers_).astype(np.float64)
    gaps = values - model.feature_means_ if scaling is None else scaling.apply(HOST, values)
    if model.metric_ == "cosine":  # Directions have no place beside the column means.
        gaps = gaps - gaps.mean(axis=0)
    values, gaps = values.T, gaps.T
    shown = np.sort(np.argsort(-np.ptp(gaps, axis=1), kind="stable")[:max_features])
    n_features, n_clusters = values.shape
    names = np.take(feature_names(model), shown).tolist()
    ax = ax or new_axes(centers_size(len(shown), n_clusters), y_labels=names, right=6.5)

    widest = np.abs(gaps[shown]).max() or 1
    limit = min(widest, _MAX_DEVIATIONS) if scaled else widest
    edges = np.arange(n_clusters + 1) - 0.5, np.arange(len(shown) + 1) - 0.5
    cells = ax.pcolormesh(*edges, gaps[shown], cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.yaxis.set_inverted(True)
    ticker = require("matplotlib.ticker", "plot")
    unit = "\n(standard deviations)" if scaled else ""
    ax.figure.colorbar(
        cells,
        ax=ax,
        fraction=0.06,
        pad=0.03,
        extend="both" if widest > limit else "neither",
        label=f"difference from the mean{unit}",
        ticks=ticker.MaxNLocator(4, symmetric=True),
    )
    if n_clusters <= _MAX_WRITTEN:
        for row, feature in enumerate(shown):
            for cluster, text in enumerate(format_alike(values[feature], digits=3)):
                color = "white" if abs(gaps[feature, cluster]) > 0.6 * limit else INK
                ax.text(cluster, row, text, ha="center", va="center", size=8, color=color)
    ax.set_yticks(range(len(shown)), names, **PLAIN)
    _tick_whole_numbers(ax, n_clusters - 1)
    ax.set_xlabel("cluster")
    some = f" (the {len(shown)} of {n_features} features that differ most)"
    set_title(ax, "Centres" + (some if len(shown) < n_features else ""))
    return ax


def centers_size(n_features: int, n_clusters: int) -> tuple[float, float]:
    """Inches that leave room for the heat map's numbers."""
    return max(6.4, 3.5 + 0.62 * min(n_clusters, _MAX_WRITTEN)), max(
        3.0, 1.3 + 0.26 * min(n_features, 40)
    )
