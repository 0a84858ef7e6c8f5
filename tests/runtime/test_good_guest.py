"""Repeatable bits, and good manners towards the process that hosts a fit."""

import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info

from kmeans_xp import KMeans, config_context
from kmeans_xp._runtime import threads
from tests import oracle

X = oracle.blobs(30_000, 12, 9, spread=2, dtype="float32")


def bits(n_threads=None, kernels="auto", **options):
    with config_context(n_threads=n_threads, kernels=kernels):
        model = KMeans(9, random_state=3, **options).fit(X)
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )


@pytest.mark.parametrize("kernels", ["portable", "fused"])
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_the_thread_count_changes_no_bit(metric, kernels, init):
    assert len({bits(count, kernels, metric=metric, init=init) for count in (1, 2, 4)}) == 1


def test_fits_from_several_threads_leave_nothing_behind():
    expected = bits()
    pools, running = threadpool_info(), set(sys._current_frames())
    with ThreadPoolExecutor(3) as callers:
        assert set(callers.map(bits, [2, 3, 4])) == {expected}
    assert threadpool_info() == pools
    assert set(sys._current_frames()) <= running


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_fork_fit():
    expected = bits(2)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert child.apply_async(bits, (2,)).get(timeout=60) == expected


@pytest.mark.skipif(os.name != "posix", reason="needs an interval timer")
def test_ctrl_c_stops_a_fit():
    table, model = oracle.blobs(200_000, 32, 1, dtype="float32"), KMeans(500, tol=0, n_init=10**6)
    bits()
    running, handler = (
        threading.active_count(),
        signal.signal(signal.SIGALRM, signal.default_int_handler),
    )
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(table)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert threading.active_count() == running
    assert not hasattr(model, "labels_")


@pytest.mark.skipif(os.name != "posix", reason="needs an interval timer")
def test_ctrl_c_is_not_lost_while_a_kernel_loads():
    python("""
        import signal, time
        from kmeans_xp._kernels.numba.compiler import _kernels, compiled
        from kmeans_xp._kernels.numba.lloyd_pass import build_pass
        from tests.runtime.test_good_guest import X, bits
        bits()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        kept = []
        for delay in range(10, 60):
            kept.extend(_kernels.values())
            _kernels.clear()
            try:
                signal.setitimer(signal.ITIMER_REAL, delay / 5000)
                compiled(build_pass, X.dtype, True, False, False, False)
                time.sleep(1)
            except KeyboardInterrupt:
                continue
            raise SystemExit("lost")
    """)


def test_helpers_that_come_and_go_change_no_bit(metric, monkeypatch):
    expected = bits(1, metric=metric)
    monkeypatch.setattr("kmeans_xp._kernels.numba.launch._START_WORK", 1)
    monkeypatch.setattr("kmeans_xp._kernels.numba.launch._SEAT_WORK", 1)
    assert {bits(count, metric=metric) for count in (2, 3, 8, 16)} == {expected}


@pytest.mark.parametrize(
    ("files", "omp", "expected"),
    [
        ({}, "", 344),
        ({}, "3,1", 3),
        ({"cpu.max": "max 100000"}, "junk", 344),
        ({"cpu.max": "200000 100000"}, "8", 2),
        ({"jobs/cpu.max": "150000 100000", "jobs/ours/cpu.max": "max 100000"}, "", 2),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, "", 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "", 344),
    ],
)
def test_workers_follow_affinity_quota_and_omp(tmp_path, monkeypatch, files, omp, expected):
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": "0::/jobs/ours\n", **written}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    quotas = threads.cpu_quotas(tmp_path)
    monkeypatch.setattr(threads, "cpu_quotas", lambda: quotas)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(344), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    assert threads.default_thread_count() == expected


def test_a_tiny_job_imports_no_compiler():
    shown = python("""
        import sys
        from kmeans_xp import KMeans
        model = KMeans(3).fit([[i % 7, i % 11, i % 5, i] for i in range(150)])
        heavy = "numba", "narwhals", "tqdm", "scipy", "sklearn", "cupy", "matplotlib", "pandas"
        print(model.backend_, [name for name in heavy if name in sys.modules])
    """)
    assert shown.stdout == "numpy/cpu/portable []\n"


def test_without_numba_the_portable_path_runs_with_one_warning():
    shown = python("""
        import sys, warnings, numpy
        sys.modules["numba"] = None
        warnings.simplefilter("always")
        from kmeans_xp import KMeans
        X = numpy.arange(60_000.0).reshape(-1, 3)
        print(KMeans(2).fit(X).fit(X).backend_)
    """)
    assert shown.stdout == "numpy/cpu/portable\n"
    assert shown.stderr.count("Numba cannot be imported") == 1


def test_a_cached_kernel_is_loaded_and_not_compiled():
    expected = bits()[2]
    shown = python("""
        import numba.core.compiler
        numba.core.compiler.compile_extra = None
        from tests.runtime.test_good_guest import bits
        print(bits()[2])
    """)
    assert float(shown.stdout) == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 CPU")
def test_kernels_run_at_the_narrowest_vector_width(tmp_path):
    shown = python(
        """
        from kmeans_xp._kernels.numba.llvm import VECTOR_BYTES
        from tests.runtime.test_good_guest import X, bits
        print(VECTOR_BYTES, bits(init=X[:9])[1] == bits(kernels="portable", init=X[:9])[1])
        """,
        NUMBA_CPU_NAME="generic",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert shown.stdout == "32 True\n"


def test_kernels_run_at_the_widest_vector_width(tmp_path):
    """LLVM splits vectors that the CPU cannot hold, so the logic for AVX-512 runs anywhere."""
    shown = python(
        """
        from kmeans_xp._kernels.numba import llvm
        llvm.VECTOR_BYTES, llvm.DOUBLES = 128, 16
        from tests.runtime.test_good_guest import X, bits
        print(bits(init=X[:9])[1] == bits(kernels="portable", init=X[:9])[1])
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert shown.stdout == "True\n"


def test_a_fit_may_outlive_the_main_script():
    shown = python("""
        import threading
        from tests.runtime.test_good_guest import bits
        def late():
            threading.main_thread().join()
            print(bits(2)[2])
        threading.Thread(target=late).start()
    """)
    assert float(shown.stdout) == bits()[2]


def test_with_numba_switched_off_the_portable_path_runs():
    shown = python(
        "from tests.runtime.test_good_guest import *; print(bits()[2])", NUMBA_DISABLE_JIT="1"
    )
    assert float(shown.stdout) == bits(kernels="portable")[2]
    assert "NUMBA_DISABLE_JIT is set" in shown.stderr
