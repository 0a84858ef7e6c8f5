"""Makes a model of a model file."""

from typing import Any

from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._estimators.minibatch import MiniBatchKMeans
from kmeans_xp._estimators.model import Model
from kmeans_xp._estimators.model_format import FilePath, Reading, read
from kmeans_xp._estimators.space import Space


def load(path: FilePath) -> Any:
    """Open a model that `model.save` or `kmeans-xp fit --save` wrote.

    No code from the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    KMeans or MiniBatchKMeans
        Fitted, with NumPy arrays. It has no `labels_` and no history.

    Raises
    ------
    ValueError
        If the file is damaged, is too large, or comes from a newer release.
    """
    return load_with_reading(path)[0]


def load_with_reading(path: FilePath) -> tuple[Model, Reading]:
    with read(path) as saved:
        model = KMeans() if saved.class_name == "KMeans" else MiniBatchKMeans()
        model.set_params(**saved.parameters)
        results = saved.attributes | ({"history_": None} if isinstance(model, KMeans) else {})
        model._store(Space.of(saved.attributes), saved.attributes["feature_means_"], **results)
        if saved.reading:
            model._reading = saved.reading
        return model, saved.reading
