"""The tables that the benchmarks cluster."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

LARGE = 50_000

# rows, features, type, k, blobs, spread of the blobs' centres
SHAPES = {
    "table": (98_000, 29, "float64", 7, 7, 0.5),
    "tall": (1_000_000, 16, "float32", 64, 40, 1.0),
    "geo": (2_000_000, 3, "float32", 32, 20, 3.0),
    "wide": (100_000, 128, "float32", 256, 100, 0.5),
    "noise": (300_000, 32, "float32", 16, 1, 0.0),
    "small": (3_823, 64, "float64", 20, 10, 0.6),
}
REAL_SETS = {
    "birch1": 100,
    "pla85900": 25,
    "skin": 10,
    "shuttle": 7,
    "nycflights": 20,
    "letter": 26,
    "pendigits": 10,
    "optdigits_train": 20,
    "pcb3038": 50,
    "a1": 20,
    "a3": 50,
    "s1": 15,
    "s3": 15,
    "unbalance": 8,
    "r15": 15,
    "iris": 3,
}

# Hugging Face models, and what the name of each one's table of token vectors holds.
TOKEN_TABLES = {
    "distilgpt2": ("distilbert/distilgpt2", "wte"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "word_embeddings"),
}


class Case(NamedTuple):
    name: str
    X: Any
    k: int

    @property
    def is_large(self) -> bool:
        return len(self.X) >= LARGE

    @property
    def shape(self) -> str:
        return f"{len(self.X):,} x {self.X.shape[1]} f{8 * self.X.itemsize}, {self.k}"

    def start(self) -> Any:
        """Distinct rows, the same for every contender."""
        random = np.random.default_rng(1)
        rows = np.unique(self.X[random.choice(len(self.X), 4 * self.k)], axis=0)
        return random.permutation(rows)[: self.k]


def blobs(n_rows: int, n_features: int, dtype: str, n_blobs: int, spread: float) -> Any:
    """Unit Gaussian noise about centres drawn from N(0, spread ** 2)."""
    random = np.random.default_rng(0)
    centers = (spread * random.standard_normal((n_blobs, n_features))).astype(dtype)
    X = random.standard_normal((n_rows, n_features), dtype=dtype)
    X += centers[random.integers(n_blobs, size=n_rows)]
    return X


def read_set(folder: Path, name: str) -> tuple[Any, Any]:
    """A public set's features in float64, and its labels or None."""
    import pandas as pd

    frame = pd.read_csv(next(folder.glob(f"{name}.csv*")))
    label = "64" if name == "optdigits_train" else "label"
    truth = frame.pop(label).to_numpy() if label in frame else None
    return np.array(frame, dtype=np.float64, order="C"), truth


def token_table(name: str) -> Any:
    """Real embeddings, which are downloaded on first use."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    model, word = TOKEN_TABLES[name]
    with safe_open(hf_hub_download(model, "model.safetensors"), "np") as tensors:
        names = tensors.keys()
        return tensors.get_tensor(next(each for each in names if word in each))


def cases(folder: Path | None, only: list[str]) -> Iterator[Case]:
    for name, (n_rows, n_features, dtype, k, n_blobs, spread) in SHAPES.items():
        if not only or name in only:
            yield Case(name, blobs(n_rows, n_features, dtype, n_blobs, spread), k)
    for name, k in REAL_SETS.items():
        if folder and (not only or name in only):
            yield Case(name, read_set(folder, name)[0], k)
