"""What every fitted clusterer can do."""

import inspect
import os
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from kmeans_xp._estimators import model_format
from kmeans_xp._estimators.file_columns import scan_columns
from kmeans_xp._estimators.names import Names, are_words
from kmeans_xp._estimators.protocol import Estimator, refuse_pipeline
from kmeans_xp._estimators.space import Space
from kmeans_xp._estimators.training import Training, open_training
from kmeans_xp._runtime.arrays import Array, HostArray, is_array, to_host
from kmeans_xp._runtime.metric import Metric


class Model(Estimator, ABC):
    device: str | None
    scale: str | None
    init: Any
    missing: str = "raise"

    cluster_sizes_: Array
    labels_: Array
    inertia_: float
    n_iter_: int
    converged_: bool
    backend_: str
    metric_: str
    column_names_: Names
    feature_means_: HostArray
    feature_scales_: HostArray | None
    feature_log_units_: HostArray | None = None
    _table_checksum: float | None = None
    _reading: model_format.Reading | None = None

    @abstractmethod
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self: ...

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """`fit(X, y, sample_weight)`, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit(X, y, sample_weight)`, and return `transform(X)`."""
        self.fit(X, sample_weight=sample_weight)
        # The fit has already warned of any blank rows.
        return self._as_output(self._space().transform(X, self.cluster_centers_, warn=False), X)

    def predict(self, X: Any, *, return_distance: bool = False) -> Any:
        """The nearest centre of each row; the lowest index on a tie.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        return_distance : bool, default=False
            Also return each row's distance to that centre.

        Returns
        -------
        labels : int32 array of shape (n_samples,), in the library and on the device of `X`
            -1 for a row with no value, or under the cosine metric no direction.
        distances : array of shape (n_samples,), only with `return_distance`
        """
        return self._space().predict(self._read(X), self.cluster_centers_, return_distance)

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre; 1 - cos under the cosine metric.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_clusters)
            NaN for a row that `predict` labels -1.
        """
        return self._as_output(self._space().transform(self._read(X), self.cluster_centers_), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X` at the nearest centres.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
        y : ignored, default=None
        sample_weight : array of shape (n_samples,), default=None
            A row of weight w counts as w copies of it.
        """
        return -self._space().inertia(self._read(X), self.cluster_centers_, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to an `.npz` file, which `kmeans_xp.load` opens.

        Parameters
        ----------
        path : str or path
            Exactly this file is written, whole or not at all.
        """
        self._check_fitted()
        model_format.save(self, path, self._reading)

    def _open_training(
        self, X: Any, sample_weight: Any, n_clusters: int, metric: Metric, **work: int
    ) -> AbstractContextManager[Training]:
        """`open_training`, with this estimator's settings. `work` is `n_points` or `n_calls`."""
        settings = {name: getattr(self, name) for name in ("scale", "missing", "device", "init")}
        settings |= {"owner": type(self).__name__, **work}
        return open_training(X, sample_weight, n_clusters, metric, **settings)

    def _space(self) -> Space:
        self._check_fitted()
        return Space.of(vars(self), type(self).__name__)

    def _missing_codes(self) -> list[str]:
        """The `--na` values of a model that the command fitted."""
        return (self._reading or {}).get("na", [])

    def _read(self, X: Any) -> Any:
        """`X`; but a file gives this model's columns, and text is read with its missing codes."""
        return scan_columns(X, self.column_names_, self._missing_codes())

    def _store(self, space: Space, means: HostArray, **results: Any) -> Self:
        """Replace all that an earlier fit left. Nothing here can fail half-way."""
        results |= space.attributes() | {"n_features_in_": len(means), "feature_means_": means}
        if are_words(space.names):
            results["feature_names_in_"] = np.array(space.names, dtype=object)
        for name in ("feature_names_in_", "labels_", "history_", "_table_checksum", "_reading"):
            vars(self).pop(name, None)
        vars(self).update(results)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # NumPy arrays, so that the pickle opens without the library or device that made them.
        state = {
            name: to_host(value) if is_array(value) and not np.isscalar(value) else value
            for name, value in vars(self).items()
        }
        # Otherwise a chain of nightly refits would carry every earlier model and its labels.
        if isinstance(start := state.get("init"), Model) and start is not self:
            state["init"] = slim = object.__new__(type(start))
            vars(slim).update(vars(start), init="auto", history_=None)
            vars(slim).pop("labels_", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle from an earlier release lacks the parameters that have come since.
        defaults = {k: v for k, v in self._defaults().items() if v is not inspect.Parameter.empty}
        vars(self).update(defaults | state)


def check_model(model: Any, name: str = "model") -> Model:
    """`model`, if it is a fitted one of ours; or else an error that says what to pass."""
    refuse_pipeline(model, name)
    if not isinstance(model, Model):
        advice = " KMeans(k, init=theirs).fit(X) takes over another library's clusters."
        raise TypeError(
            f"{name} must be a fitted KMeans or MiniBatchKMeans of kmeans_xp; got "
            f"{type(model).__module__}.{type(model).__name__}."
            + advice
            * hasattr(model, "cluster_centers_")
        )
    model._check_fitted()
    return model
