"""The report: one HTML page that needs no other file. Users' text is always escaped."""

import html
import math
from collections.abc import Sequence
from importlib.resources import files

from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._text import count, format_cell, html_table, printable
from kmeans_xp._version import __version__
from kmeans_xp.plot._style import palette
from kmeans_xp.report import _pictures
from kmeans_xp.report._segments import Segments, Source
from kmeans_xp.selection import Sweep

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ max-width: 66rem; margin: 0 auto; }}
{style}</style>
</head>
<body class="kmeans-xp">
<h1>{title}</h1>
{body}
<footer>Made with kmeans_xp {version}</footer>
</body>
</html>
"""
# Hennig's marks for a mean Jaccard overlap.
_STABLE, _DOUBTFUL = 0.75, 0.6
# A cell of the profile has its full colour at this many standard deviations from the whole table.
_FULL_COLOR = 2
_MOST_IN_NOTEBOOK, _MOST_IN_PROFILE = 50, 200


def report(
    segments: Segments,
    source: Source,
    title: str | None,
    stability: HostArray | None,
    sweep: Sweep | None,
    notes: Sequence[str],
) -> str:
    k, n_rows = len(segments.sizes), int(segments.sizes.sum())
    counted = f"{count(k, 'segment')} of {count(n_rows, 'row')}"
    verdicts = [f"{counted}."] * bool(title) + _verdicts(k, stability, sweep)
    parts = [
        f"<p>{' '.join(verdicts)}</p>",
        _cards(segments, range(k), stability),
        "<h2>Profile</h2>",
        _profile(segments, min(k, _MOST_IN_PROFILE)),
        "<h2>Picture</h2>",
        _pictures.of_clusters(source),
        "<h2>Diagnostics</h2>",
        "<ul>",
        *(f"<li>{_text(note)}</li>" for note in _facts(source, stability is not None, notes)),
        "</ul>",
    ]
    if sweep is not None:
        parts += [
            "<h3>How the number of segments was chosen</h3>",
            f'<div class="grid panels">{_pictures.of_sweep(sweep)}</div>',
            f'<div class="wide">{sweep._repr_html_()}</div>',
        ]
    fields = {"title": _text(title or counted), "body": "\n".join(parts), "version": __version__}
    return _PAGE.format(style=_style(), **fields)


def fragment(segments: Segments) -> str:
    """The cards and the profile, for a notebook. Its classes keep dollar signs from MathJax."""
    k = min(len(segments.sizes), _MOST_IN_NOTEBOOK)
    return (
        f'<div class="kmeans-xp tex2jax_ignore mathjax_ignore">\n<style>{_style()}</style>\n'
        f"{_cards(segments, range(k), None)}\n{_profile(segments, k)}\n</div>"
    )


def _verdicts(k: int, stability: HostArray | None, sweep: Sweep | None) -> list[str]:
    lines = []
    if stability is not None:
        n_stable = sum(overlap >= _STABLE for overlap in stability)
        some = "All" if n_stable == k else f"{n_stable or 'None'}"
        lines.append(f"{some} of the segments would come out much the same from another sample.")
    if sweep is not None and not sweep.clustered:
        lines.append(
            "The rows form one cloud, so the segments are slices of it, not natural groups."
        )
    elif sweep is not None and sweep.clear:
        lines.append(f"The data points clearly to {sweep.best_k} segments.")
    elif sweep is not None:
        others = " or ".join(str(other) for other in sweep.shortlist if other != k)
        also = f": {others} could serve as well" if others else ""
        lines.append(f"The data does not settle how many segments there are{also}.")
    return lines


def _cards(segments: Segments, clusters: range, stability: HostArray | None) -> str:
    colors = _colors(len(segments.sizes))

    def card(cluster: int) -> str:
        rows = segments.typical[cluster].cells()
        # A long name may break after an underscore, as at a space.
        header, body = html_table([list(map(printable, row)) for row in rows]).split("</thead>")
        first, headings = header.split("<thead>")
        table = f"{first}<thead>{headings.replace('_', '_<wbr>')}</thead>{body}"
        bar = f"width: {segments.shares[cluster]:.1%}; background: {colors[cluster]}"
        return (
            f'<section class="card"><header><h3>Segment {cluster}</h3>'
            f'<span class="quiet">{segments.size(cluster)}</span>'
            f"{'' if stability is None else _badge(stability[cluster])}</header>\n"
            f'<div class="bar"><div style="{bar}"></div></div>\n'
            f"<p>{_text(segments.sentence(cluster))}</p>\n"
            + f'<p class="quiet">Typical rows</p><div class="wide">{table}</div>' * (len(rows) > 1)
            + "</section>"
        )

    return '<div class="grid cards">\n' + "\n".join(map(card, clusters)) + "\n</div>"


def _badge(overlap: float) -> str:
    if math.isnan(overlap):
        return ""
    word = "stable" if overlap >= _STABLE else "doubtful" if overlap >= _DOUBTFUL else "unstable"
    return f'<span class="badge {word}" title="Stability">{word}, {overlap:.2f}</span>'


def _profile(segments: Segments, k: int) -> str:
    figures, colors = segments.shown_figures(), _colors(k)
    headings, sizes, *lines = (row[: k + 2] for row in segments.profile(figures))

    def line(cells: list[str], styles: list[str], tag: str = "td") -> str:
        name = _text(cells[0]).replace("_", "_<wbr>")
        rest = zip(["", *styles], cells[1:], strict=False)
        body = "".join(f"<{tag}{style}>{cell}</{tag}>" for style, cell in rest)
        return f"<tr><{tag}>{name}</{tag}>{body}</tr>"

    def shade(difference: float) -> str:
        color = "230, 97, 62" if difference > 0 else "66, 133, 205"
        strength = 0.7 * min(abs(difference) / _FULL_COLOR, 1)
        return f' style="background: rgba({color}, {strength:.2f})"'

    underlines = [f' style="border-color: {color}"' for color in colors]
    body = [line(sizes, [""] * k)] + [
        line(cells, list(map(shade, figure.visible_differences[:k])))
        for cells, figure in zip(lines, figures, strict=True)
    ]
    note = segments.profile_note(figures) + " Orange is above the whole table, and blue below."
    note += f" Only the first {k} segments are shown." * (k < len(segments.sizes))
    return (
        f'<p class="quiet">{note}</p>\n<div class="wide"><table class="profile">\n'
        f"<thead>{line(headings, underlines, 'th')}</thead>\n<tbody>\n"
        + "\n".join(body)
        + "\n</tbody>\n</table></div>"
    )


def _facts(source: Source, has_stability: bool, notes: Sequence[str]) -> list[str]:
    model = source.model
    scaled = "in the table's own units" if model.feature_scales_ is None else "standardised"
    if model.feature_log_units_ is not None:
        scaled += ", after a logarithm of each skewed one"
    own = [
        f"Rows are grouped by {model.metric_} distance on {count(model.n_features_in_, 'column')}, "
        f"{scaled}. The inertia is {format_cell(model.inertia_)}."
    ]
    stability = (
        "Stability is a segment's mean overlap (Jaccard, from 0 to 1) with its best match, when "
        f"the rows are resampled and grouped again. From {_STABLE} it is stable, and under "
        f"{_DOUBTFUL} unstable."
        if has_stability
        else "Stability was not tested."
    )
    typical = "Typical rows are those nearest a segment's centre. Row numbers count from 0."
    return [stability, typical, *own, *map(str, notes)]


def _colors(k: int) -> list[str]:
    try:
        return ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in (255 * palette(k)).astype(int)]
    except ImportError:  # Without matplotlib there is no picture to match.
        return ["#4285cd"] * k


def _style() -> str:
    return files("kmeans_xp.report").joinpath("report.css").read_text(encoding="utf-8")


def _text(text: str) -> str:
    return html.escape(printable(text))
