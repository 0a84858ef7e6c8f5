"""Rows, centres and boundaries on a plane."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_xp._extras import require
from kmeans_xp.plot._scene import Scene
from kmeans_xp.plot._style import INK, MUTED, PLAIN, new_axes, open_frame, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kmeans_xp.plot._animation import Animation

_GRID = 300
_GRID_BLOCK_CELLS = 2_000_000
_MAX_NUMBERED = 40


def clusters(model: Any, X: Any, *, ax: "Axes | None" = None, max_points: int = 10_000) -> "Axes":
    """Draw the rows of `X` coloured by cluster, with the numbered centres.

    More than two columns are projected on their first two principal components, after the
    model's scaling.

    Parameters
    ----------
    model : fitted KMeans or MiniBatchKMeans
    X : table
        Anything that ``model.predict`` takes.
    ax : matplotlib Axes, optional
    max_points : int, default=10_000
        About this many rows are drawn, with some from every cluster.

    Returns
    -------
    matplotlib Axes
    """
    scene = Scene.of(model, X, max_points)
    ax = ax or new_axes()
    _frame(ax, scene, [model.cluster_centers_])
    _draw(ax, scene, scene.labels, model.cluster_centers_)
    _title(ax, scene, f"{model.cluster_centers_.shape[0]} clusters")
    return ax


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
    model, X, ax, max_points
        As in `clusters`.
    step : int, optional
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
    ax = ax or new_axes()
    _frame(ax, scene, [centers])
    _draw_regions(ax, scene, state, centers.shape[0], filled=True)
    _draw(ax, scene, scene.ask(state.predict, scene.rows), centers)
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
    X, ax, max_points
        As in `clusters`.
    i : int
        0 is the start, 1 the first update, -1 the last.

    Returns
    -------
    matplotlib Axes
    """
    i = _step_number(model, i)
    scene = Scene.of(model, X, max_points)
    ax = ax or new_axes()
    _draw_step(ax, scene, model.history_, i)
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
    model, X, ax, max_points
        As in `step`.
    interval : int, default=700
        Milliseconds for each frame.
    max_frames : int, default=40
        A longer history skips some of its later steps, where little moves.

    Returns
    -------
    matplotlib FuncAnimation
        It plays in a notebook. ``save("fit.gif")`` and ``save("fit.html")`` each write one file.
    """
    last = _step_number(model, -1)
    scene = Scene.of(model, X, max_points)
    axes: Any = ax or new_axes()
    pyplot = require("matplotlib.pyplot", "plot")
    from kmeans_xp.plot._animation import Animation

    def draw(i: int) -> None:
        axes.clear()
        _draw_step(axes, scene, model.history_, i)

    frames = list(range(last + 1))
    if len(frames) > max_frames:
        frames = sorted({*(np.geomspace(last + 1, 1, max_frames).round().astype(int) - 1).tolist()})
    if ax is None and "inline" in pyplot.get_backend():
        pyplot.close(axes.figure)  # or a notebook shows a still beside the player
    return Animation(axes.figure, draw, frames, interval=interval)


def _step_number(model: Any, i: int) -> int:
    history = getattr(model, "history_", None)
    if not history:
        raise ValueError("This model has no history. Fit it with history=True.")
    if not -len(history) <= i < len(history):
        raise ValueError(f"There is no step {i}: the history has steps 0 to {len(history) - 1}.")
    return i % len(history)


def _frame(ax: "Axes", scene: Scene, center_sets: Sequence[Any]) -> None:
    points = np.vstack([scene.points, *map(scene.plane.project, center_sets)])
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.05 * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    ax.set_xlim(low[0] - margin[0], high[0] + margin[0])
    ax.set_ylim(low[1] - margin[1], high[1] + margin[1])
    ax.set_xlabel(scene.plane.axis_names[0], **PLAIN)
    ax.set_ylabel(scene.plane.axis_names[1], **PLAIN)
    if scene.rows.shape[1] == 1:
        ax.set_yticks([])
    open_frame(ax)


def _title(ax: "Axes", scene: Scene, title: str) -> None:
    if len(scene.rows) < scene.n_rows:
        title += f"\n({len(scene.rows):,} of {scene.n_rows:,} rows shown)"
    ax.set_title(title, fontsize="medium")


def _draw(ax: "Axes", scene: Scene, labels: NDArray[Any], centers: Any) -> None:
    xs, ys = scene.plane.project(centers).T
    colors = palette(len(xs))
    size = float(np.clip(350 / np.sqrt(len(labels)), 4, 24))
    ax.scatter(
        scene.points[:, 0],
        scene.points[:, 1],
        s=size,
        c=colors[labels],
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


def _draw_step(ax: "Axes", scene: Scene, history: Sequence[Any], i: int) -> None:
    now = history[i]
    n_clusters = now.centers.shape[0]
    flat = scene.rows.shape[1] <= 2
    _frame(ax, scene, [state.centers for state in history])
    if flat:
        _draw_regions(ax, scene, now, n_clusters, filled=True)
    _draw(ax, scene, scene.ask(now.predict, scene.rows), now.centers)
    title = f"Start: inertia {now.inertia:,.6g}"
    if i > 0:
        before = history[i - 1]
        old, new = scene.plane.project(before.centers), scene.plane.project(now.centers)
        if flat:
            _draw_regions(ax, scene, before, n_clusters, filled=False)
        ax.scatter(old[:, 0], old[:, 1], s=70, facecolors="white", edgecolors=INK, zorder=4)
        for start, end in zip(old, new, strict=True):
            arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 4, "shrinkB": 7}
            ax.annotate("", end, start, arrowprops=arrow, zorder=3)
        title = (
            f"Step {i} of {len(history) - 1}: inertia {now.inertia:,.6g}, "
            f"labels changed: {now.n_changed:,}"
        )
    _title(ax, scene, title)


def _draw_regions(ax: "Axes", scene: Scene, state: Any, n_clusters: int, *, filled: bool) -> None:
    xs, ys = np.linspace(*ax.get_xlim(), _GRID), np.linspace(*ax.get_ylim(), _GRID)
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    blocks = np.array_split(grid, 1 + len(grid) * scene.rows.shape[1] // _GRID_BLOCK_CELLS)

    def on_grid(method: Any) -> NDArray[Any]:
        results = np.concatenate([scene.ask(method, scene.plane.lift(block)) for block in blocks])
        return results.reshape(_GRID, _GRID, *results.shape[1:])

    labels = on_grid(state.predict)
    if filled:
        extent = xs[0], xs[-1], ys[0], ys[-1]
        image = palette(n_clusters)[labels]
        ax.imshow(image, alpha=0.15, extent=extent, origin="lower", aspect="auto", zorder=0)
    winners = np.unique(labels)
    if len(winners) == 1 or n_clusters > _MAX_NUMBERED:
        return
    # A region ends where its centre's lead over the next falls to zero. Unlike the labels,
    # that lead can be interpolated between grid points, so the lines come out smooth.
    distances = on_grid(state.transform)
    nearest, second = np.moveaxis(np.partition(distances, 1)[..., :2], -1, 0)
    color, dashes = (INK, "solid") if filled else (MUTED, "dashed")
    for j in winners[:-1]:
        lead = np.where(labels == j, second, nearest) - distances[..., j]
        tied = np.where(labels == j, 1, -1) * np.finfo(np.float32).tiny
        # Each line is drawn from its lower-numbered side only, or two sets of dashes would merge.
        lead = np.ma.masked_where(labels < j, lead + tied)
        ax.contour(
            xs, ys, lead, levels=[0], colors=color, linestyles=dashes, linewidths=0.8, zorder=1
        )
