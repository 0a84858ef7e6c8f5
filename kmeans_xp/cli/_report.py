"""The report: one HTML page that needs no other file."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kmeans_xp import __version__, plot
from kmeans_xp._extras import require
from kmeans_xp._text import html_table
from kmeans_xp.plot._scores import centers_size
from kmeans_xp.plot._style import open_frame, palette

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
        max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }}
h1, li {{ overflow-wrap: anywhere; }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid #ddd; }}
img {{ max-width: 100%; height: auto; }}
.wide {{ overflow-x: auto; }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1rem; }}
th, td {{ padding: 0.15rem 0.55rem; font-size: 14px;
          text-align: right; white-space: pre; }}
th:first-child, td:first-child {{ text-align: left; }}
th {{ border-bottom: 2px solid #222; }}
tbody tr:nth-child(even) {{ background: #f4f4f4; }}
footer {{ margin-top: 2.5rem; color: #666; }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
<footer>Made with kmeans_xp {version}</footer>
</body>
</html>
"""


def report(
    name: str,
    facts: Sequence[str],
    model: Any,
    X: Any,
    sweep: Any,
    profile: list[list[str]],
    sizes: Any,
) -> bytes:
    """The page for a model, the rows it was fitted on, and the sweep that chose it, if any."""
    parts = ["<ul>", *(f"<li>{html.escape(fact)}</li>" for fact in facts), "</ul>"]
    if sweep is not None:
        parts += [
            "<h2>Choosing k</h2>",
            _image("Scores against k", (12, 6.2), lambda ax: plot.sweep(sweep, ax=ax), (2, 3)),
            f'<div class="wide">{sweep._repr_html_()}</div>',
        ]
    heat_map_size = centers_size(model.n_features_in_, len(sizes))
    parts += [
        "<h2>Clusters</h2>",
        _image("Rows by cluster", (9, 6), lambda ax: plot.clusters(model, X, ax=ax)),
        "<h2>Sizes</h2>",
        _image("Rows in each cluster", (9, 2.8), lambda ax: _draw_sizes(ax, sizes)),
        "<h2>Profiles</h2>",
        "<p>Each cluster's centre, in the table's own units.</p>",
        f'<div class="wide">{html_table(profile)}</div>',
        _image("Centres by feature", heat_map_size, lambda ax: plot.centers(model, ax=ax)),
    ]
    title = html.escape(f"{len(sizes)} clusters in {name}")
    page = _PAGE.format(title=title, body="\n".join(parts), version=__version__)
    return page.encode(errors="replace")


def _draw_sizes(ax: Any, sizes: Any) -> None:
    clusters = np.arange(len(sizes))
    bars = ax.bar(clusters, sizes, color=palette(len(sizes)))
    if len(sizes) <= 20:
        ax.bar_label(bars, fmt="{:,.0f}", fontsize="small")
        ax.set_xticks(clusters)
    ax.set(xlabel="cluster", ylabel="rows")
    open_frame(ax)


def _image(
    description: str,
    inches: tuple[float, float],
    draw: Callable[[Any], object],
    grid: tuple[int, int] = (1, 1),
) -> str:
    figure = require("matplotlib.figure", "cli").Figure(inches, layout="constrained")
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the table still shows the name
        draw(figure.subplots(*grid))
        figure.savefig(picture, format="png", dpi=150)
    data = base64.b64encode(picture.getvalue()).decode()
    width = round(96 * inches[0])
    return f'<img alt="{description}" width="{width}" src="data:image/png;base64,{data}">'
