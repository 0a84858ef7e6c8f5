"""The report's pictures. Each is small enough to be read on a phone."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from kmeans_xp import plot
from kmeans_xp._extras import require
from kmeans_xp.plot._clusters import draw_clusters
from kmeans_xp.plot._scene import Scene
from kmeans_xp.plot._scores import drawn_scores
from kmeans_xp.report._segments import Source
from kmeans_xp.selection import Sweep

_POINTS = 6000


def of_clusters(source: Source) -> str:
    def draw(ax: Any) -> None:
        scene = Scene.of(source.model, source.table, _POINTS, source.labels)
        draw_clusters(ax, scene, source.model.cluster_centers_, "segment")

    note = "Each dot is a row, and each numbered ring the centre of a segment."
    if source.table.shape[1] > 2:
        note += (
            " The axes blend the columns so as to show as much as a flat picture can. Segments "
            "that overlap here may still differ in other ways."
        )
    return f'<p class="quiet">{note}</p>\n{_image("Rows by segment", (5.6, 5), 220, draw)}'


def of_sweep(sweep: Sweep) -> str:
    return "\n".join(
        _image(f"{name} against k", (3.7, 2.7), 180, partial(_draw_score, sweep, name, not turn))
        for turn, name in enumerate(drawn_scores(sweep))
    )


def _draw_score(sweep: Sweep, name: str, has_legend: bool, ax: Any) -> None:
    plot.sweep(sweep, scores=name, ax=ax)
    ax.get_legend().set_visible(has_legend)


def _image(
    description: str, inches: tuple[float, float], dpi: int, draw: Callable[[Any], None]
) -> str:
    picture = io.BytesIO()
    try:
        figure = require("matplotlib.figure", "plot").Figure(inches, layout="constrained")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables still show the name.
            draw(figure.subplots())
            figure.savefig(picture, format="png", dpi=dpi)
    except (ImportError, ValueError, ArithmeticError) as error:  # The rest is still worth having.
        return f'<p class="quiet">{description}: not drawn. {html.escape(str(error))}</p>'
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{data}">'
