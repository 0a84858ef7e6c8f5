"""Model files: versioned `.npz` archives of plain arrays and JSON, with no pickle."""

import io
import json
import os
import zipfile
import zlib
from importlib import import_module
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np

from kmeans_xp._blocks.options import Logarithms, Scaling
from kmeans_xp._estimators.model import Model
from kmeans_xp._estimators.space import Space
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime.arrays import HostArray, to_host
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp._whole_file import whole_file

FilePath: TypeAlias = str | os.PathLike[str]
BlockOptions: TypeAlias = dict[str, list[str]]
"""How the command read the training table. Python carries it along and does not use it."""

VERSION = 2
MAX_BYTES = 2**31
_MAX_METADATA_BYTES = 2**26
_FORMAT = "kmeans_xp model"
_CLASSES = {"KMeans": "kmeans", "MiniBatchKMeans": "minibatch"}  # name -> module
_SCALARS = {"inertia_": float, "n_iter_": int, "converged_": bool, "backend_": str}
_RESUMABLE = {"weights": "cluster_weights_", "remainders": "_remainders"}  # for `partial_fit`
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


class _Refusal(ValueError):
    """A file that may be sound, but that this release will not open."""


def save(model: Model, path: FilePath, reading: BlockOptions | None = None) -> None:
    """Write a fitted model to exactly `path`, whole or not at all."""
    parameters = model.get_params()
    arrays = {
        "centers": to_host(model.cluster_centers_),
        "sizes": to_host(model.cluster_sizes_),
        "means": model.feature_means_,
    }
    if model.feature_scales_ is not None:
        arrays["scales"] = model.feature_scales_
    if model.feature_log_units_ is not None:
        arrays |= {"log_units": model.feature_log_units_, "log_means": model._log_means}
    results = {name: getattr(model, name) for name in _SCALARS}
    if hasattr(model, "n_steps_"):
        results["n_steps_"] = model.n_steps_
        arrays |= {key: to_host(getattr(model, name)) for key, name in _RESUMABLE.items()}
    if not isinstance(init := parameters["init"], str):
        parameters["init"] = "auto"
        if not callable(init):
            start = as_table(getattr(init, "cluster_centers_", init))
            arrays["init"] = to_host(start.read(0, start.shape[0]))
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    if parameters["device"] not in ("auto", "cpu"):
        parameters["device"] = None  # the next machine may have no such device
    metadata = {
        "format": _FORMAT,
        "version": VERSION,
        "class": next(c.__name__ for c in type(model).__mro__ if c.__name__ in _CLASSES),
        "parameters": parameters,
        "metric": model.metric_,
        "names": model.column_names_,
        "results": results,
        "arrays": list(arrays),
        "reading": reading or {},
    }
    text = json.dumps(metadata, default=_plain).encode()
    if sum(a.nbytes for a in arrays.values()) > MAX_BYTES or len(text) > _MAX_METADATA_BYTES:
        raise ValueError(f"This model is too large for a model file ({MAX_BYTES:,} bytes).")
    with whole_file(path) as file:
        np.savez(file, allow_pickle=False, metadata=np.frombuffer(text, np.uint8), **arrays)


def _plain(value: object) -> object:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise ValueError(
        f"A model file cannot hold {value!r}. Give the columns names that are strings."
    )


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


def load_with_reading(path: FilePath) -> tuple[Model, BlockOptions]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                metadata = _read_metadata(archive)
                arrays = {name: _read_array(archive, name) for name in set(metadata["arrays"])}
            reading = {key: [*map(str, words)] for key, words in metadata["reading"].items()}
            return _rebuild(metadata, arrays), reading
        except _Refusal as error:
            raise ValueError(f"{path} {error}") from None
        except _DAMAGE as error:
            message = f"{path} is damaged, or is not a kmeans_xp model file ({error})."
            raise ValueError(message) from error


def _read_metadata(archive: zipfile.ZipFile) -> Any:
    # Sizes come first, since a small archive can unpack to any size.
    size = sum(member.file_size for member in archive.infolist())
    if (
        size > MAX_BYTES + 2 * _MAX_METADATA_BYTES
        or archive.getinfo("metadata.npy").file_size > 2 * _MAX_METADATA_BYTES
    ):
        raise _Refusal(f"is too large for a model file: it unpacks to {size:,} bytes.")
    metadata = json.loads(_read_array(archive, "metadata").tobytes())
    _check(metadata["format"] == _FORMAT, "format")
    if metadata["version"] > VERSION:
        raise _Refusal(
            f"has format version {metadata['version']}, and this release reads up to {VERSION}. "
            "Upgrade kmeans_xp."
        )
    return metadata


def _read_array(archive: zipfile.ZipFile, name: str) -> HostArray:
    """Unlike `numpy.load`, allocate for the bytes that are there, not for those a header claims."""
    with archive.open(f"{name}.npy") as member:
        content = io.BytesIO(member.read(archive.getinfo(member.name).file_size))
    _check(np.lib.format.read_magic(content) == (1, 0), name)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(content)
    values = np.frombuffer(content.getbuffer(), dtype, offset=content.tell())
    _check(dtype.kind in "biuf" and bool(np.isfinite(values).all()), name)
    values = values.reshape(shape, order="F" if fortran else "C")
    return values.astype(dtype.newbyteorder("="), order="C")


def _rebuild(metadata: Any, arrays: dict[str, HostArray]) -> Model:
    centers, sizes, means = arrays["centers"], arrays["sizes"], arrays["means"]
    n_clusters, n_features = centers.shape
    names = None if metadata["names"] is None else _as_tuple(metadata["names"])
    logs = Logarithms(arrays["log_units"], arrays["log_means"]) if "log_units" in arrays else None
    scaling = Scaling(means, arrays["scales"], logs) if "scales" in arrays else None
    _check(centers.size > 0 and centers.dtype in (np.float32, np.float64), "centers")
    _check(sizes.shape == (n_clusters,), "sizes")
    _check(means.shape == (n_features,), "means")
    _check(names is None or len(names) == n_features, "names")
    if scaling is not None:
        _check(scaling.scales.shape == means.shape and bool(np.all(scaling.scales > 0)), "scales")
    if logs is not None:
        _check(logs.units.shape == logs.means.shape == means.shape, "logarithms")
    _check(metadata["class"] in _CLASSES, "class")

    module = import_module(f"{__package__}.{_CLASSES[metadata['class']]}")
    model: Model = getattr(module, metadata["class"])()
    model.set_params(**metadata["parameters"])
    if "init" in arrays:
        model.set_params(init=arrays["init"])
    results = {name: kind(metadata["results"][name]) for name, kind in _SCALARS.items()}
    if metadata["class"] == "KMeans":
        results["history_"] = None
    else:
        _check(arrays["weights"].shape == sizes.shape, "weights")
        _check(arrays["remainders"].shape == centers.shape, "remainders")
        results["n_steps_"] = int(metadata["results"]["n_steps_"])
        results |= {name: arrays[key] for key, name in _RESUMABLE.items()}
    space = Space(find_metric(metadata["metric"]), scaling, names, None, metadata["class"])
    return model._store(space, means, cluster_centers_=centers, cluster_sizes_=sizes, **results)


def _as_tuple(names: Any) -> tuple[Any, ...]:
    """JSON made lists of the tuples that name columns on several levels."""
    return tuple(_as_tuple(name) if isinstance(name, list) else name for name in names)


def _check(holds: bool, part: str) -> None:
    if not holds:
        raise ValueError(f"invalid {part}")
