"""Checks that a table has the columns that a model was fitted on."""

from collections.abc import Hashable
from typing import TypeAlias

from kmeans_xp._io.table import Table
from kmeans_xp.exceptions import FeatureNamesWarning, warn_caller

Names: TypeAlias = tuple[Hashable, ...] | None


def check_columns(table: Table, names: Names, n_features: int, owner: str) -> None:
    """Refuse a table whose columns are not those that `owner` was fitted on."""
    if names is not None and table.names is not None:
        if names != table.names:
            raise ValueError(_describe_mismatch(names, table.names))
    elif are_words(names) or are_words(table.names):
        message = (
            f"X has feature names, but {owner} was fitted without feature names"
            if names is None
            else f"X does not have valid feature names, but {owner} was fitted with feature names"
        )
        warn_caller(message, FeatureNamesWarning)
    if table.shape[1] != n_features:
        raise ValueError(
            f"X has {table.shape[1]} features, but {owner} is expecting {n_features} "
            "features as input."
        )


def are_words(names: Names) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)


def _shown(name: Hashable) -> str:
    """The number 0 and the text "0" are different names."""
    return name if isinstance(name, str) else f"{name!r} ({type(name).__name__})"


def _describe_mismatch(fitted: tuple[Hashable, ...], given: tuple[Hashable, ...]) -> str:
    """In the words that scikit-learn's estimator checks look for."""

    def listed(heading: str, names: set[Hashable]) -> str:
        lines = [f"- {name}\n" for name in sorted(map(_shown, names))]
        return heading + "".join(lines[:10]) + "- ...\n" * (len(lines) > 10) if names else ""

    unseen = listed("Feature names unseen at fit time:\n", set(given) - set(fitted))
    missing = listed("Feature names seen at fit time, yet now missing:\n", set(fitted) - set(given))
    order = (
        "Feature names must be in the same order as they were in fit.\n"
        f"The columns were {list(fitted)}, and are now {list(given)}."
    )
    heading = "The feature names should match those that were passed during fit.\n"
    return heading + (unseen + missing or order)
