"""Recognises the rows of totals, averages and the like at the foot of a spreadsheet."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import HostArray

_WORD = r"(sub)?total([est]|es|en)?|totaux|sum|summe|suma|somme|gesamt\w*|totaal|итого|合計|合计"
_LABEL = re.compile(rf"\W*((grand|overall) )?({_WORD}|all)( g\w+ral)?\W*", re.I)
_MENTION = re.compile(rf"\b({_WORD})\b", re.I)
_ROUNDING = 1e-3  # A total is worked out from more digits than the cells show.
_FEWEST_ROWS_WITHOUT_LABEL = 10
_SMALL_COUNT = 20  # Whole numbers below this often add up by chance.
_STATISTICS: dict[str, Callable[[HostArray], Any]] = {
    "average|avg|mean|mittelwert|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde|平均": np.mean,
    "median[ae]?|médiane": np.median,
    "min(imum)?": np.min,
    "max(imum)?": np.max,
    "count|anzahl|n": len,
    r"sd|std|st(d|andard)?\W*dev(iation)?": lambda values: np.std(values, ddof=1),
}
_FEWEST_ROWS_FOR_STATISTIC = 3
_MOST_LEVELS = 4  # Of subtotals within subtotals.


class FootRow(NamedTuple):
    number: int
    """Within the last block."""
    texts: list[str]
    """Its cells that hold words."""


class SubtotalsError(Exception):
    """The last row is a grand total of both rows and their subtotals."""


def summary_rows(
    blocks: list[HostArray], earlier_sums: list[HostArray], foot: Sequence[FootRow]
) -> Sequence[FootRow]:
    """Those of the last rows of numbers that sum up the rows above them.

    `earlier_sums` are those of the columns in each block but the last.
    """
    *earlier, last = blocks
    n_named = next((n for n, row in enumerate(reversed(foot)) if not _is_named(row)), len(foot))
    with np.errstate(over="ignore", invalid="ignore"):
        for first in range(len(foot))[-max(n_named, 1) :]:
            above = [*earlier, last[: foot[first].number]]
            sums = sum(earlier_sums, np.nansum(above[-1], axis=0))
            for number, texts in foot[first:]:
                # Below the totals, a name is proof enough.
                if _holds_totals(last[number], texts, above, sums):
                    return foot[first:]
                if _counts_subtotals(last[number], texts, sums):
                    raise SubtotalsError(number)
                if not _holds_statistic(last[number], texts, above):
                    break
            else:
                return foot[first:]
    return []


def _is_named(row: FootRow) -> bool:
    return any(map(_LABEL.fullmatch, row.texts)) or _statistic(row.texts) is not None


def _statistic(texts: list[str]) -> Callable[[HostArray], Any] | None:
    for words, statistic in _STATISTICS.items():
        if any(re.fullmatch(rf"\W*({words})\W*", text, re.I) for text in texts):
            return statistic
    return None


def _holds_statistic(row: HostArray, texts: list[str], above: list[HostArray]) -> bool:
    """Whether every number is what the row's name says, as shown: "Max" may be a customer."""
    if (statistic := _statistic(texts)) is None:
        return False
    for j in np.flatnonzero(~np.isnan(row)):
        column = np.concatenate([block[:, j] for block in above])
        if len(column := column[~np.isnan(column)]) < _FEWEST_ROWS_FOR_STATISTIC:
            return False
        exact = float(statistic(column))
        shown = [round(exact, digits) for digits in range(3)]
        if not np.isclose([exact, *shown], row[j], rtol=_ROUNDING, atol=0).any():
            return False
    return True


def _counts_subtotals(row: HostArray, texts: list[str], sums: HostArray) -> bool:
    """Whether the rows above a total add up to it several times over."""
    if not any(map(_LABEL.fullmatch, texts)):
        return False
    n_numbers, is_telling = np.count_nonzero(~np.isnan(row)), _is_telling(row)
    times = np.arange(2, _MOST_LEVELS + 2)[:, None]
    matches = np.isclose(times * row, sums, rtol=_ROUNDING, atol=0)
    return bool(((2 * matches.sum(axis=1) >= n_numbers) & matches[:, is_telling].any(axis=1)).any())


def _is_telling(totals: HostArray) -> HostArray:
    """Marks the numbers that are unlikely to equal a sum by chance."""
    return np.asarray((np.abs(totals) >= _SMALL_COUNT) | (totals % 1 != 0))


def _holds_totals(
    row: HostArray, texts: list[str], above: list[HostArray], sums: HostArray
) -> bool:
    """Whether a row, with these numbers and text cells, holds the `sums` of the blocks `above`.

    The less its text says so, the more its numbers must: "The Sum of All Fears" is a film.
    """
    matches = np.isclose(row, sums, rtol=_ROUNDING, atol=0)
    if not matches.any():
        return False
    # A flag that is set in just one other row equals its column's sum by chance.
    n_terms = sum(np.count_nonzero(np.abs(block[:, matches]) > 0, axis=0) for block in above)
    added = row[matches][(np.asarray(n_terms) >= 2) & (row[matches] != 0)]
    n_telling = np.count_nonzero(_is_telling(added))
    n_matches, n_numbers = np.count_nonzero(matches), np.count_nonzero(~np.isnan(row))
    n_above = sum(map(len, above))
    if any(map(_LABEL.fullmatch, texts)):  # Its other cells may be averages or ratios.
        is_explained = matches | np.isnan(row) | np.isclose(row, sums / n_above, rtol=0.02, atol=0)
        return bool(n_telling or (len(added) and is_explained.all()))
    if any(map(_MENTION.search, texts)) and n_matches == n_numbers:
        return len(added) > 0
    is_long = n_above >= _FEWEST_ROWS_WITHOUT_LABEL
    return bool(is_long and n_telling >= 2 and 4 * n_matches >= 3 * n_numbers)
