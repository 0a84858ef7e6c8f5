"""The warnings and errors that kmeans_xp defines."""


class KMeansWarning(UserWarning):
    """The base of every warning from kmeans_xp."""


class ConvergenceWarning(KMeansWarning):
    """A fit reached `max_iter`, or went round in a cycle."""


class EmptyClusterWarning(KMeansWarning):
    """A cluster ended with no rows, or one taken over from a model had to be moved."""


class FeatureNamesWarning(KMeansWarning):
    """Only one of the training table and the new table has column names."""


class PerformanceWarning(KMeansWarning):
    """The result is right, but a slower path had to compute it."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""
