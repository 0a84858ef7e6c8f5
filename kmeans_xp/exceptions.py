"""The warnings and errors that kmeans_xp defines."""

import sys
import warnings


class KMeansWarning(UserWarning):
    """The base of every warning from kmeans_xp."""


class ConvergenceWarning(KMeansWarning):
    """A fit reached `max_iter`, or went round in a cycle."""


class EmptyClusterWarning(KMeansWarning):
    """A cluster ended with no rows, or one taken over from a model had to be moved."""


class BlankRowsWarning(KMeansWarning):
    """Some rows got the label -1: they have no value, or under the cosine metric only zeros."""


class FeatureNamesWarning(KMeansWarning):
    """Only one of the training table and the new table has column names."""


class PerformanceWarning(KMeansWarning):
    """The result is right, but a slower path had to compute it."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in the package the warning arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in (
        "kmeans_xp",
        "contextlib",
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
