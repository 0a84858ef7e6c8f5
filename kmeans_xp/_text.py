"""Numbers, names and tables as people read them."""

import html
from collections.abc import Sequence
from math import floor, isnan, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ITEM_WIDTH = 16


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def format_cell(value: Any) -> str:
    """A value as a reader wants it: about four digits, and blank for NaN."""
    if isinstance(value, list):
        cells = map(format_cell, value)
        return ", ".join(c if len(c) <= _ITEM_WIDTH else c[:_ITEM_WIDTH] + "..." for c in cells)
    if not isinstance(value, float | np.floating):
        return str(value)
    if isnan(value):
        return ""
    return f"{value:.0f}" if 1000 <= abs(float(value)) < 1e15 else f"{value:.4g}"


def format_alike(values: NDArray[Any], digits: int = 4) -> list[str]:
    """Numbers with the same decimals: `digits` for the largest, and enough to tell them apart."""
    numbers = values.tolist()
    size = max(map(abs, numbers))
    if not 1e-3 <= size < 1e12:
        return [format_cell(number) for number in numbers]
    spread = max(numbers) - min(numbers) or size
    decimals = max(digits - 1 - floor(log10(size)), 1 - floor(log10(spread)), 0)
    return [f"{number:z.{min(decimals, 8)}f}" for number in numbers]


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal only shows it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows of cells: the first column to the left, the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def html_table(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells as an HTML table whose first row is the header."""

    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "\n".join(line(row, "td") for row in rows[1:])
    # The classes stop a notebook from typesetting text between dollar signs.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">\n'
        f"<thead>{line(rows[0], 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
    )
