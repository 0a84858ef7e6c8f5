"""The format of model files: versioned `.npz` archives of plain arrays and JSON, with no pickle.

`save` and `read` hold a file's contents to the same checks, so whatever is saved can be read.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tokenize import TokenError
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kmeans_xp._estimators.protocol import Estimator
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime.arrays import HostArray, to_host
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp._whole_file import whole_file

FilePath: TypeAlias = str | os.PathLike[str]
Reading: TypeAlias = dict[str, list[str]]
"""How the command read the training table. Python uses only its "na" values."""

VERSION = 2
MAX_BYTES = 2**31
_MAX_METADATA_BYTES = 2**26
_FORMAT = "kmeans_xp model"
_CLASSES = ("KMeans", "MiniBatchKMeans")
_SCALARS = {"inertia_": float, "n_iter_": int, "converged_": bool, "backend_": str, "n_steps_": int}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


class _Part(NamedTuple):
    attribute: str
    axes: str
    """"k" for the clusters, and "d" for the columns."""


_PARTS = {
    "centers": _Part("cluster_centers_", "kd"),
    "sizes": _Part("cluster_sizes_", "k"),
    "means": _Part("feature_means_", "d"),
    "scales": _Part("feature_scales_", "d"),
    "log_units": _Part("feature_log_units_", "d"),
    "log_means": _Part("_log_means", "d"),
    "weights": _Part("cluster_weights_", "k"),
    "remainders": _Part("_remainders", "kd"),
}


class Saved(NamedTuple):
    """A model file's contents, checked."""

    class_name: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]
    reading: Reading


class _Refusal(ValueError):
    """A file that may be sound, but that this release will not open."""


def save(model: Estimator, path: FilePath, reading: Reading | None = None) -> None:
    """Write a fitted model to exactly `path`, whole or not at all."""
    state = vars(model)
    arrays = {
        name: to_host(state[part.attribute])
        for name, part in _PARTS.items()
        if state.get(part.attribute) is not None
    }
    if "weights" in arrays and "remainders" not in arrays:
        arrays["remainders"] = np.zeros(arrays["centers"].shape)
    # A user's subclass is saved as the class of ours that it extends.
    ours: Any = next(c for c in reversed(type(model).__mro__) if c.__name__ in _CLASSES)
    parameters = {name: getattr(model, name) for name in ours._defaults()}
    if not isinstance(init := parameters["init"], str):
        parameters["init"] = "auto"
        if not callable(init):
            start = as_table(getattr(init, "cluster_centers_", init), "init")
            arrays["init"] = to_host(start.read(0, start.shape[0]))
    if not isinstance(parameters["random_state"], int | np.integer):
        parameters["random_state"] = None
    if parameters["device"] not in ("auto", "cpu"):
        parameters["device"] = None  # the next machine may have no such device
    metadata = {
        "format": _FORMAT,
        "version": VERSION,
        "class": ours.__name__,
        "parameters": parameters,
        "metric": state.get("metric_"),
        "names": state.get("column_names_"),
        "results": {name: state[name] for name in _SCALARS if name in state},
        "arrays": list(arrays),
        "reading": reading or {},
    }
    text = json.dumps(metadata, default=_plain).encode()
    if sum(a.nbytes for a in arrays.values()) > MAX_BYTES or len(text) > _MAX_METADATA_BYTES:
        raise ValueError(f"This model is too large for a model file ({MAX_BYTES:,} bytes).")
    try:
        _unpack(json.loads(text), arrays)
    except _DAMAGE as error:
        raise ValueError(
            f"This model could not be loaded again, so it was not saved ({error}). If you changed "
            "its centres by hand, fit a new model that starts from them: init=centers."
        ) from None
    with whole_file(path) as file:
        np.savez(file, allow_pickle=False, metadata=np.frombuffer(text, np.uint8), **arrays)


def _plain(value: object) -> object:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise ValueError(
        f"A model file cannot hold {value!r}. Give the columns names that are strings."
    )


@contextmanager
def read(path: FilePath) -> Iterator[Saved]:
    """An error in making a model of the contents is reported as damage too."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                metadata = _read_metadata(archive)
                arrays = {name: _read_array(archive, name) for name in set(metadata["arrays"])}
            yield _unpack(metadata, arrays)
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
    values = values.reshape(shape, order="F" if fortran else "C")
    return values.astype(dtype.newbyteorder("="), order="C")


def _unpack(metadata: Any, arrays: dict[str, HostArray]) -> Saved:
    _check(metadata["class"] in _CLASSES, "class")
    is_stream = metadata["class"] == "MiniBatchKMeans"
    needed = ["centers", "sizes", "means", *["weights", "remainders"] * is_stream]
    needed += ["scales", "log_units", "log_means"] * ("log_units" in arrays)
    for name in needed:
        _check(name in arrays, name, "absent")
    for name, values in arrays.items():
        is_sound = values.dtype.kind in "biuf" and bool(np.isfinite(values).all())
        _check(is_sound, name, "not all finite numbers")
    centers = arrays["centers"]
    is_sound = centers.ndim == 2 and centers.size > 0 and centers.dtype in (np.float32, np.float64)
    _check(is_sound, "centers", "no table of float32 or float64")
    lengths = dict(zip("kd", centers.shape, strict=True))
    for name, part in _PARTS.items():
        shape = tuple(lengths[axis] for axis in part.axes)
        is_sound = name not in arrays or arrays[name].shape == shape
        _check(is_sound, name, f"{part.attribute} does not match centres of shape {centers.shape}")
    _check(bool(np.all(arrays.get("scales", 1) > 0)), "scales", "not positive")
    names = None if metadata["names"] is None else _as_tuple(metadata["names"])
    _check(names is None or len(names) == lengths["d"], "names", "not one per column")

    attributes: dict[str, Any] = {
        name: kind(metadata["results"][name])
        for name, kind in _SCALARS.items()
        if is_stream or name != "n_steps_"
    }
    attributes |= {part.attribute: arrays[name] for name, part in _PARTS.items() if name in arrays}
    attributes |= {"metric_": find_metric(metadata["metric"]).name, "column_names_": names}
    parameters = metadata["parameters"] | ({"init": arrays["init"]} if "init" in arrays else {})
    reading = {key: [*map(str, words)] for key, words in metadata["reading"].items()}
    return Saved(metadata["class"], parameters, attributes, reading)


def _as_tuple(names: Any) -> tuple[Any, ...]:
    """JSON made lists of the tuples that name columns on several levels."""
    return tuple(_as_tuple(name) if isinstance(name, list) else name for name in names)


def _check(holds: bool, part: str, fault: str = "") -> None:
    if not holds:
        raise ValueError(f"invalid {part}" + (fault and f": {fault}"))
