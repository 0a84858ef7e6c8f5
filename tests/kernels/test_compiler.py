"""The kernel cache can never fail a fit, and nobody waits for a compiler without need."""

import os
from pathlib import Path

import numba
import numpy as np
import pytest

from kmeans_xp import KMeans, config_context, warm_up
from kmeans_xp._kernels.numba import assignment, compiler, update
from kmeans_xp._kernels.numba.arguments import Doubles
from kmeans_xp._kernels.numba.scalars import pointer
from kmeans_xp._kernels.portable.assignment import check_and_label
from kmeans_xp.exceptions import PerformanceWarning
from tests import oracle
from tests.runtime.test_good_guest import X, python


def build_probe():
    def probe(cell: Doubles) -> None:
        pointer(cell)[0] = 7.0

    return probe


def load_afresh():
    compiler._kernels.pop((build_probe, X.dtype, ()), None)
    kernel, cell = compiler.compiled(build_probe, X.dtype), np.zeros(1)
    kernel(cell)
    assert cell[0] == 7
    return kernel


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.core.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: b"junk"])
def test_a_damaged_cache_is_filled_again(cache, suffix, damage):
    load_afresh()
    [path] = cache.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert not load_afresh().stats.cache_hits
    assert load_afresh().stats.cache_hits


def test_an_index_that_cannot_be_opened_is_left_alone(cache):
    load_afresh()
    [path] = cache.rglob("*.nbi")
    path.unlink()
    path.mkdir()
    assert not load_afresh().stats.cache_hits


def test_a_full_disk_costs_only_the_cache(cache, monkeypatch):
    def fail(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    load_afresh()
    assert not any(map(Path.is_file, cache.rglob("*")))


@pytest.mark.parametrize(("module", "name"), [(update, "_build"), (assignment, "build_pass")])
def test_a_kernel_that_cannot_be_built_costs_only_speed(monkeypatch, module, name):
    def build(*flags):
        raise AttributeError("Numba has dropped a private name.")

    expected = KMeans(9, init=X[:9]).fit(X).labels_
    monkeypatch.setattr(module, name, build)
    with pytest.warns(PerformanceWarning, match="private name"):
        assert (KMeans(9, init=X[:9]).fit(X).labels_ == expected).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("file", ["numba/core/types", ".nbi"])
def test_a_fork_during_the_first_fit_does_not_hang(file):
    """The fork comes while another thread imports Numba, or holds its compiler's lock."""
    python(f"""
        import os, signal, sys, threading, time
        from kmeans_xp import KMeans
        from tests.runtime.test_good_guest import X
        reached = threading.Event()
        def linger(event, arguments):
            if event == "open" and {file!r} in str(arguments[0]) and not reached.is_set():
                reached.set()
                time.sleep(0.2)
        sys.addaudithook(linger)
        threading.Thread(target=KMeans(9, init=X[:9]).fit, args=[X]).start()
        assert reached.wait(120)
        if (child := os.fork()) == 0:
            signal.alarm(120)
            KMeans(9, init=X[:9]).fit(X)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_small_predict_never_waits_for_the_compiler(tmp_path):
    vectors = oracle.blobs(1200, 384, 5, dtype="float32")
    with config_context(kernels="portable"):
        model = KMeans(200, init=vectors[:200], max_iter=50).fit(vectors)
    model.save(tmp_path / "model.npz")
    np.save(tmp_path / "rows.npy", vectors[:1000])
    shown = python(
        f"""
        import sys, numpy, kmeans_xp
        model = kmeans_xp.load({str(tmp_path / "model.npz")!r})
        rows = numpy.load({str(tmp_path / "rows.npy")!r})
        print(model.predict(rows[:10]).sum(), "numba" in sys.modules)
        import kmeans_xp._kernels.numba.twins
        print(model.predict(rows, return_distance=True)[0].sum())
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert shown.stdout == f"{model.labels_[:10].sum()} False\n{model.labels_[:1000].sum()}\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_after_warm_up_a_fit_loads_nothing_and_a_small_predict_takes_a_kernel(monkeypatch):
    monkeypatch.setattr(compiler, "_kernels", {})
    warm_up("euclidean", "float32")
    ready = set(compiler._kernels)
    for shape, n_clusters in [((30_000, 5), 6), ((9000, 20), 150), ((3000, 200), 150)]:
        table = oracle.blobs(*shape, 7, dtype="float32")
        model = KMeans(n_clusters, random_state=0).fit(table, sample_weight=np.arange(len(table)))
        model.transform(table), model.score(table)
    assert set(compiler._kernels) == ready
    monkeypatch.setattr(check_and_label, "__wrapped__", None)
    assert (model.predict(table[:100]) == model.labels_[:100]).all()
