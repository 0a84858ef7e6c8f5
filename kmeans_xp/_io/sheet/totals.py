"""Recognises a spreadsheet's last row of totals."""

import re

import numpy as np

from kmeans_xp._runtime.arrays import HostArray

_WORD = r"(sub)?total([est]|es|en)?|totaux|sum|summe|suma|somme|gesamt\w*|totaal|итого|合計|合计"
_LABEL = re.compile(rf"\W*((grand|overall) )?({_WORD}|all)( g\w+ral)?\W*", re.I)
_MENTION = re.compile(rf"\b({_WORD})\b", re.I)
_ROUNDING = 1e-3  # A total is worked out from more digits than the cells show.
_FEWEST_ROWS_WITHOUT_LABEL = 10
_SMALL_COUNT = 20  # Whole numbers below this often add up by chance.


def holds_totals(row: HostArray, texts: list[str], above: list[HostArray], sums: HostArray) -> bool:
    """Whether a row, with these numbers and text cells, holds the `sums` of the blocks `above`.

    The less its text says so, the more its numbers must: "The Sum of All Fears" is a film.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        matches = np.isclose(row, sums, rtol=_ROUNDING, atol=0)
    if not matches.any():
        return False
    # A flag that is set in just one other row equals its column's sum by chance.
    n_terms = sum(np.count_nonzero(np.abs(block[:, matches]) > 0, axis=0) for block in above)
    added = row[matches][(np.asarray(n_terms) >= 2) & (row[matches] != 0)]
    n_telling = np.count_nonzero((np.abs(added) >= _SMALL_COUNT) | (added % 1 != 0))
    n_matches, n_numbers = np.count_nonzero(matches), np.count_nonzero(~np.isnan(row))
    n_above = sum(map(len, above))
    if any(map(_LABEL.fullmatch, texts)):  # Its other cells may be averages or ratios.
        is_explained = matches | np.isnan(row) | np.isclose(row, sums / n_above, rtol=0.02, atol=0)
        return bool(n_telling or (len(added) and is_explained.all()))
    if any(map(_MENTION.search, texts)) and n_matches == n_numbers:
        return len(added) > 0
    is_long = n_above >= _FEWEST_ROWS_WITHOUT_LABEL
    return bool(is_long and n_telling >= 2 and 4 * n_matches >= 3 * n_numbers)
