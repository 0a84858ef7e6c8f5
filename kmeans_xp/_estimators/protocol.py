"""scikit-learn's estimator protocol, without depending on scikit-learn."""

import inspect
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, Self, TypeVar

import numpy as np

from kmeans_xp._runtime.arrays import Array, HostArray, to_host
from kmeans_xp.exceptions import NotFittedError

E = TypeVar("E", bound=Exception)

_WEIGHTED_METHODS = ("fit", "partial_fit", "score")


class Estimator:
    """Parameters, tags, metadata routing and output containers for a clusterer."""

    cluster_centers_: Array
    n_features_in_: int
    feature_names_in_: HostArray

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        return {name: p.default for name, p in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name.

        Parameters
        ----------
        deep : bool, default=True
            Accepted for scikit-learn's sake, and changes nothing.
        """
        return {name: getattr(self, name) for name in sorted(self._defaults())}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments, for the next `fit`.

        `device` and `missing` also apply to the fitted model at once.
        """
        if unknown := [name for name in params if name not in self._defaults()]:
            raise ValueError(
                f"Invalid parameter {unknown[0]!r} for {type(self).__name__}. "
                f"Valid parameters are: {sorted(self._defaults())}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        shown = {name: _one_line(getattr(self, name)) for name in self._defaults()}
        changed = [
            f"{name}={text if len(text) <= 60 else text[:57] + '...'}"
            for name, text in shown.items()
            if text != repr(self._defaults()[name])
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_clone__(self) -> Self:
        from copy import deepcopy

        from sklearn import clone

        # A model given as `init` has to stay fitted.
        params = {
            name: value if isinstance(value, Estimator) else clone(value, safe=False)
            for name, value in self.get_params().items()
        }
        twin = type(self)(**params)
        for name in ("_sklearn_output_config", "_weight_requests"):
            if name in vars(self):
                setattr(twin, name, deepcopy(vars(self)[name]))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        setting = self.get_params().get
        allows_nan = setting("missing") == "ignore" and setting("metric") != "cosine"
        takes_sparse = setting("metric") not in ("manhattan", "l1") and setting("scale") is None
        kept_types = ["float64", "float32"] if setting("scale") is None else ["float64"]
        return Tags(
            estimator_type="clusterer",
            input_tags=InputTags(allow_nan=allows_nan, sparse=takes_sparse),
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=kept_types),
        )

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = also_sklearns(NotFittedError, "NotFittedError")
            raise error(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's meta-estimators which methods take `sample_weight`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in _WEIGHTED_METHODS:
            if hasattr(self, method):
                alias = getattr(self, "_weight_requests", {}).get(method)
                getattr(request, method).add_request(param="sample_weight", alias=alias)
        return request

    def _request_weights(self, method: str, sample_weight: bool | str | None) -> Self:
        self._weight_requests: dict[str, bool | str | None] = {
            **getattr(self, "_weight_requests", {}),
            method: sample_weight,
        }
        return self

    def set_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under scikit-learn's metadata routing, ask for `sample_weight` in `fit`."""
        return self._request_weights("fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under scikit-learn's metadata routing, ask for `sample_weight` in `score`."""
        return self._request_weights("score", sample_weight)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> HostArray:
        """The names of the columns of `transform`: `kmeans0`, `kmeans1` and so on.

        Parameters
        ----------
        input_features : sequence of str, default=None
            Only checked against the columns that the model was fitted on.
        """
        self._check_fitted()
        if input_features is not None:
            if list(input_features) != list(getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(input_features)}."
                )
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self.cluster_centers_.shape[0])], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" frame, or by "default" an array.

        Parameters
        ----------
        transform : {"default", "pandas", "polars", None}, default=None
            None changes nothing.
        """
        if transform not in (None, "default", "pandas", "polars"):
            raise ValueError(
                f"transform must be 'default', 'pandas', 'polars' or None; got {transform!r}."
            )
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}
        return self

    def _as_output(self, distances: Array, X: Any) -> Any:
        kind = getattr(self, "_sklearn_output_config", {}).get("transform")
        if kind is None and "sklearn" in sys.modules:
            kind = sys.modules["sklearn"].get_config()["transform_output"]
        if kind in (None, "default"):
            return distances
        library, names = import_module(kind), self.get_feature_names_out()
        if kind == "polars":
            return library.DataFrame(to_host(distances), schema=names.tolist(), orient="row")
        index = X.index if isinstance(X, library.DataFrame) else None
        return library.DataFrame(to_host(distances), index=index, columns=names, copy=False)


def refuse_pipeline(model: Any, name: str) -> None:
    if hasattr(model, "named_steps"):
        raise TypeError(
            f"{name} is a Pipeline. Pass its last step, pipeline[-1], with the rows that its other "
            "steps give: pipeline[:-1].transform(X)."
        )


def _one_line(value: object) -> str:
    is_model = isinstance(value, Estimator)
    return f"{type(value).__name__}(...)" if is_model else " ".join(repr(value).split())


def also_sklearns(ours: type[E], their_name: str) -> type[E]:
    """Our class; where scikit-learn is in use, one that can be caught or filtered as theirs too."""
    theirs = sys.modules.get("sklearn.exceptions")
    kind: Any = ours
    return ours if theirs is None else _joined(kind, getattr(theirs, their_name))


@cache
def _joined(ours: type[Exception], theirs: type[Exception]) -> Any:
    members = {"__module__": ours.__module__, "__reduce__": lambda error: (ours, error.args)}
    return type(ours.__name__, (ours, theirs), members)
