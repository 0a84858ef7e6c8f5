"""The kernel cache can never fail a fit, and nobody waits for a compiler without need."""

import os
from pathlib import Path

import numba
import numpy as np
import pytest

from kmeans_xp import KMeans
from kmeans_xp._kernels.numba import compiler, update
from kmeans_xp._kernels.numba.arguments import Doubles
from kmeans_xp._kernels.numba.scalars import pointer
from kmeans_xp.exceptions import PerformanceWarning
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


def test_a_kernel_that_cannot_be_built_costs_only_speed(monkeypatch):
    def build(*flags):
        raise AttributeError("Numba has dropped a private name.")

    expected = KMeans(9, init=X[:9]).fit(X).labels_
    monkeypatch.setattr(update, "_build", build)
    with pytest.warns(PerformanceWarning, match="private name") as caught:
        assert (KMeans(9, init=X[:9]).fit(X).labels_ == expected).all()
    assert len(caught) == 1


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
