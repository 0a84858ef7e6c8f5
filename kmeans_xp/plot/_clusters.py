"""Rows, centres and boundaries on a plane."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._arguments import check_integer
from kmeans_xp._estimators.model import check_model
from kmeans_xp._extras import require
from kmeans_xp._text import count
from kmeans_xp.plot._focus import focus
from kmeans_xp.plot._regions import Regions
from kmeans_xp.plot._scene import Scene
from kmeans_xp.plot._style import INK, MUTED, PLAIN, new_axes, open_frame, palette, set_title

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kmeans_xp.plot._animation import Animation

_SPECK = 4  # the area of the smallest marker, in square points
_MAX_NUMBERED = 40


def clusters(model: Any, X: Any, *, ax: "Axes | None" = None, max_points: int = 10_000) -> "Axes":
    """Draw the rows of `X` coloured by cluster, with the numbered centres.

    More than two columns are projected on their first two principal components, after the
    model's scaling, and the axes name the columns that weigh most in them. Outliers that would
    squeeze the other rows into a corner are drawn as crosses at the edge.

    Parameters
    ----------
    model : fitted KMeans or MiniBatchKMeans
    X : table
        Anything that ``model.predict`` takes. A frame or file may hold other columns too.
    ax : matplotlib Axes, default=None
    max_points : int, default=10_000
        About this many rows are drawn, with some from every cluster.

    Returns
    -------
    matplotlib Axes
    """
    scene = Scene.of(model, X, max_points)
    ax = ax or new_axes(two_lines=scene.rows.shape[1] > 2)
    draw_clusters(ax, scene, model.cluster_centers_, "cluster")
    return ax


def draw_clusters(ax: "Axes", scene: Scene, centers: Any, noun: str) -> None:
    _frame(ax, scene, [centers])
    centers = scene.plane.project(centers)
    low, high = focus(ax, np.vstack([scene.points, centers]), len(centers), scene.log_units)
    _draw(ax, scene, scene.labels, np.clip(centers, low, high))
    pinned = np.clip(scene.points, low, high)
    far = (pinned != scene.points).any(axis=1)
    colors = palette(len(centers))[scene.labels[far]]
    if far.any():
        ax.scatter(
            pinned[far, 0], pinned[far, 1], s=22, c=colors, marker="x", linewidths=0.9, zorder=3
        )
    note = f"; \N{MULTIPLICATION SIGN} marks {count(far.sum(), 'far row')}, drawn at the edge"
    _title(ax, scene, count(len(centers), noun) + note * bool(far.any()))


def boundaries(
    model: Any,
    X: Any,
    step: int | None = None,
    *,
    ax: "Axes | None" = None,
    max_points: int = 10_000,
) -> "Axes":
    """Draw the rows, and the region that each centre wins under the model's metric.

    With more than two columns the regions are a slice along the principal plane, so a row that
    lies off that plane may show in another cluster's region.

    Parameters
    ----------
    model : fitted KMeans or MiniBatchKMeans
    X : table of shape (n_samples, n_features)
    ax : matplotlib Axes, default=None
    max_points : int, default=10_000
        These are as in `clusters`.
    step : int, default=None
        A step of ``model.history_`` to draw in place of the final centres.

    Returns
    -------
    matplotlib Axes
    """
    scene = Scene.of(model, X, max_points)
    if step is None:
        state, centers, title = model, model.cluster_centers_, "Boundaries"
    else:
        step = _step_number(model, step)
        state = model.history_[step]
        centers, title = state.centers, f"Boundaries at step {step}"
    ax = ax or new_axes(two_lines=scene.rows.shape[1] > 2)
    _frame(ax, scene, [centers])
    _draw_regions(ax, Regions.of(ax, scene, state, centers.shape[0]))
    _draw(ax, scene, scene.ask(state.predict, scene.rows), scene.plane.project(centers))
    sliced = ", on the principal plane" if scene.rows.shape[1] > 2 else ""
    _title(ax, scene, f"{title}, {model.metric_} distance{sliced}")
    return ax


def step(
    model: Any, X: Any, i: int, *, ax: "Axes | None" = None, max_points: int = 10_000
) -> "Axes":
    """Draw one step of a fit: how the centres moved, and the assignment that followed.

    The earlier centres are hollow and their boundaries dashed. Boundaries are drawn for up to
    two columns.

    Parameters
    ----------
    model : KMeans fitted with ``history=True``
    X : table of shape (n_samples, n_features)
    ax : matplotlib Axes, default=None
    max_points : int, default=10_000
        These are as in `clusters`.
    i : int
        0 is the start, 1 the first update, -1 the last.

    Returns
    -------
    matplotlib Axes
    """
    i = _step_number(model, i)
    scene = Scene.of(model, X, max_points)
    ax = ax or new_axes(two_lines=scene.rows.shape[1] > 2)
    _step_drawer(ax, scene, model.history_)(i)
    return ax


def animate(
    model: Any,
    X: Any,
    *,
    ax: "Axes | None" = None,
    max_points: int = 3_000,
    interval: int = 700,
    max_frames: int = 40,
) -> "Animation":
    """Play a fit's whole history.

    Parameters
    ----------
    model : KMeans fitted with ``history=True``
    X : table of shape (n_samples, n_features)
    ax : matplotlib Axes, default=None
    max_points : int, default=3_000
        These are as in `step`.
    interval : int, default=700
        Milliseconds for each frame.
    max_frames : int, default=40
        A longer history skips some of its later steps, where little moves.

    Returns
    -------
    matplotlib FuncAnimation
        It plays in a notebook. ``save("fit.gif")`` and ``save("fit.html")`` each write one file.
    """
    last, max_frames = _step_number(model, -1), check_integer("max_frames", max_frames)
    scene = Scene.of(model, X, max_points)
    axes: Any = ax or new_axes(two_lines=scene.rows.shape[1] > 2)
    pyplot = require("matplotlib.pyplot", "plot")
    from kmeans_xp.plot._animation import Animation

    draw_step, standing = _step_drawer(axes, scene, model.history_), set(axes.get_children())

    def draw(i: int) -> None:
        for artist in set(axes.get_children()) - standing:  # `clear` would rebuild the ticks, too
            artist.remove()
        draw_step(i)

    frames = list(range(last + 1))
    if len(frames) > max_frames:
        frames = sorted({*(np.geomspace(last + 1, 1, max_frames).round().astype(int) - 1).tolist()})
    if ax is None and "inline" in pyplot.get_backend():
        pyplot.close(axes.figure)  # or a notebook shows a still beside the player
    return Animation(axes.figure, draw, frames, init_func=list, interval=interval)


def _step_number(model: Any, i: int) -> int:
    history = getattr(check_model(model), "history_", None)
    if not history:
        raise ValueError("This model has no history. Fit it with history=True.")
    if not isinstance(i, int | np.integer) or not -len(history) <= i < len(history):
        raise ValueError(f"There is no step {i!r}: the history has steps 0 to {len(history) - 1}.")
    return i % len(history)


def _frame(ax: "Axes", scene: Scene, center_sets: Sequence[Any]) -> None:
    points = np.vstack([scene.points, *map(scene.plane.project, center_sets)])
    low, high = points.min(axis=0), points.max(axis=0)
    is_spread = high - low > 1e-12 * np.abs(high)
    margin = 0.05 * np.where(is_spread, high - low, np.maximum(np.abs(high), 1))
    ax.set_xlim(low[0] - margin[0], high[0] + margin[0])
    ax.set_ylim(low[1] - margin[1], high[1] + margin[1])
    ax.set_xlabel(scene.plane.axis_names[0], **PLAIN)
    ax.set_ylabel(scene.plane.axis_names[1], **PLAIN)
    open_frame(ax)
    if scene.rows.shape[1] == 1:
        ax.set_yticks([])


def _title(ax: "Axes", scene: Scene, title: str) -> None:
    if len(scene.rows) < scene.n_rows:
        title += f"\n({len(scene.rows):,} of {scene.n_rows:,} rows shown)"
    set_title(ax, title)


def _draw(ax: "Axes", scene: Scene, labels: NDArray[Any], centers: NDArray[Any]) -> None:
    xs, ys = centers.T
    colors = palette(len(xs))
    size = float(np.clip(350 / np.sqrt(len(labels)), _SPECK, 24))
    ax.scatter(
        scene.points[:, 0],
        scene.points[:, 1],
        s=size,
        c=colors[labels],
        marker="s"
        if size == _SPECK
        else "o",  # at that size a square looks the same, and is quicker
        alpha=0.7,
        linewidths=0,
        zorder=2,
    )
    numbered = len(xs) <= _MAX_NUMBERED
    ax.scatter(xs, ys, s=190 if numbered else 25, c=colors, edgecolors=INK, zorder=5)
    if numbered:
        ax.scatter(xs, ys, s=105, c="white", linewidths=0, zorder=6)
        for j, (x, y) in enumerate(zip(xs, ys, strict=True)):
            ax.text(x, y, str(j), ha="center", va="center_baseline", size=7.5, color=INK, zorder=7)


def _step_drawer(ax: "Axes", scene: Scene, history: Sequence[Any]) -> Callable[[int], None]:
    """Frame `ax` for the whole history, and give a function that draws one step of it."""
    _frame(ax, scene, [state.centers for state in history])
    flat = scene.rows.shape[1] <= 2

    @lru_cache(maxsize=2)
    def regions(i: int) -> Regions:
        return Regions.of(ax, scene, history[i], history[i].centers.shape[0])

    def draw(i: int) -> None:
        now = history[i]
        title = f"Start: inertia {now.inertia:,.6g}"
        if i > 0:
            if flat:
                regions(i - 1).outline(ax, colors=MUTED, linestyles="dashed", linewidths=0.8)
            _draw_moves(ax, *map(scene.plane.project, (history[i - 1].centers, now.centers)))
            title = (
                f"Step {i} of {len(history) - 1}: inertia {now.inertia:,.6g}, "
                f"labels changed: {now.n_changed:,}"
            )
        if flat:
            _draw_regions(ax, regions(i))
        _draw(ax, scene, scene.ask(now.predict, scene.rows), scene.plane.project(now.centers))
        _title(ax, scene, title)

    return draw


def _draw_moves(ax: "Axes", old: NDArray[Any], new: NDArray[Any]) -> None:
    few = len(old) <= _MAX_NUMBERED
    size = 70 if few else 12
    ax.scatter(old[:, 0], old[:, 1], s=size, facecolors="white", edgecolors=INK, zorder=4)
    if few:
        for start, end in zip(old, new, strict=True):
            arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 4, "shrinkB": 7}
            ax.annotate("", end, start, arrowprops=arrow, zorder=3)
    else:  # one line with gaps, since every arrow takes as long as a hundred rows
        path = np.stack([old, new, np.full_like(old, np.nan)], axis=1).reshape(-1, 2)
        ax.plot(path[:, 0], path[:, 1], color=INK, linewidth=0.8, zorder=3)


def _draw_regions(ax: "Axes", regions: Regions) -> None:
    regions.fill(ax)
    regions.outline(ax, colors=INK, linewidths=0.8 if regions.n_clusters <= _MAX_NUMBERED else 0.3)
