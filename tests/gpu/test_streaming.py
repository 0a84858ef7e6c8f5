"""Host tables on a card that holds all of them, some of them, or runs out of memory."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, MiniBatchKMeans, choose_k, config_context, metrics
from kmeans_xp._blocks.open import open_rows, plan_for
from kmeans_xp._blocks.options import BlockOptions
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime import cuda
from kmeans_xp.exceptions import PerformanceWarning
from tests import oracle

MIB = 2**20
X = oracle.blobs(20_000, 32, 3)  # 4.9 MiB
LABELS = KMeans(3, random_state=0).fit(X[:500]).predict(X)
START = X[np.unique(LABELS, return_index=True)[1]]


@pytest.fixture
def uploads(monkeypatch):
    """The length of each block that has reached the card."""
    lengths, fill = [], cuda.Uploader._fill

    def counted(self, block, rows, dtype):
        lengths.append(len(rows))
        return fill(self, block, rows, dtype)

    monkeypatch.setattr(cuda.Uploader, "_fill", counted)
    return lengths


def fit(table=X, init=START, weights=None, **options):
    return KMeans(3, init=init, device="cuda", **options).fit(table, sample_weight=weights)


def on_cpu(model, table=X, weights=None):
    with config_context(kernels="auto", working_memory=None):
        return KMeans(**model.get_params() | {"device": None}).fit(table, sample_weight=weights)


def assert_same(model, expected):
    assert type(model.labels_) is type(model.cluster_centers_) is np.ndarray
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, 1e-6, 1e-9)
    assert model.inertia_ == pytest.approx(expected.inertia_, 1e-9)


def test_a_table_that_fits_is_uploaded_once(gpu, uploads):
    model = fit()
    assert sum(uploads) == len(X)
    assert model.backend_.startswith(f"{gpu.device.library}/{gpu.device.name}/")
    assert_same(model, on_cpu(model))
    labels, distances = model.predict(X, return_distance=True)
    assert_array_equal(labels, model.labels_)
    assert_allclose(distances, model.transform(X).min(axis=1))
    assert model.score(X) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("layout", ["fortran", "uint8", "strided", "frame", "npy", "parquet"])
def test_any_table_streams(gpu, uploads, monkeypatch, tmp_path, layout):
    import pandas as pd

    values = np.round(X[:1500, :6] * 4 + 100)
    frame = pd.DataFrame(values.astype(np.float32)).rename(columns=str)
    np.save(tmp_path / "x.npy", values)
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=700)
    table = {
        "fortran": np.asfortranarray(values),
        "uint8": values.astype(np.uint8),
        "strided": np.repeat(values, 2, axis=1)[::-1, ::2],
        "frame": frame,
    }.get(layout, tmp_path / f"x.{layout}")
    monkeypatch.setattr(cuda, "_PIECE_BYTES", 1000)
    with config_context(working_memory=0.06):
        model = fit(table, START[:, :6] * 4 + 100)
    assert sum(uploads) > 1500
    assert_same(model, on_cpu(model, table))


def test_every_metric_streams_with_weights_and_scaling(gpu, metric):
    table, weights = X[:1500, :6], np.arange(1500) % 3
    with config_context(working_memory=0.12):
        model = fit(table, "k-means++", weights, metric=metric, scale="standard", random_state=0)
    assert_same(model, on_cpu(model, table, weights))


def test_the_other_entry_points_take_a_device(gpu):
    table = X[:1500, :6]
    batched = MiniBatchKMeans(3, device="cuda", random_state=0).fit(table).partial_fit(table)
    assert gpu.device.name in batched.backend_
    assert_array_equal(batched.predict(table), oracle.labels(table, batched.cluster_centers_))
    sweep = choose_k(table, range(2, 5), device="cuda", random_state=0)
    with config_context(kernels="auto"):
        expected = metrics.silhouette_score(table, sweep.model.labels_)
    assert sweep.scores["silhouette"][sweep.best_k - 2] == pytest.approx(expected, 1e-6)
    assert type(sweep.model.labels_) is np.ndarray


def test_free_memory_decides_what_stays_and_changes_no_bit(gpu, uploads):
    gpu.resize(4 * MIB)
    roomy = fit()
    n_passes = 1 + roomy.n_iter_
    assert len(X) < sum(uploads) < len(X) * (1 + (n_passes - 1) * 0.6)
    assert_same(roomy, on_cpu(roomy))
    longest = max(uploads)
    uploads.clear()
    _ballast = gpu.occupy(leaving=MIB)  # Too little even for the labels.
    cramped = fit()
    assert (max(uploads), sum(uploads)) == (longest, n_passes * len(X))
    assert_array_equal(cramped.labels_, roomy.labels_)
    assert_array_equal(cramped.cluster_centers_, roomy.cluster_centers_)


def test_resident_blocks_give_way_when_memory_runs_out(gpu):
    gpu.resize(32 * MIB)
    ballast = []

    def start_as_another_job_takes_the_card(*_):
        ballast.append(gpu.occupy(leaving=2**16))
        return START

    with pytest.warns(PerformanceWarning, match="out of memory, so fewer blocks stay"):
        model = fit(init=start_as_another_job_takes_the_card, n_init=1)
    ballast.clear()
    assert_array_equal(model.cluster_centers_, fit().cluster_centers_)


@pytest.mark.parametrize("call", ["fit", "predict"])
def test_blocks_shrink_when_memory_runs_out(gpu, uploads, call):
    expected = on_cpu(KMeans(3, init=START)).set_params(device="cuda")
    gpu.resize(256 * MIB)  # Blocks of 4 MiB.
    _ballast = gpu.occupy(leaving=2 * MIB)
    with pytest.warns(PerformanceWarning, match="out of memory, so .* smaller blocks"):
        labels = fit().labels_ if call == "fit" else expected.predict(X)
    assert_array_equal(labels, expected.labels_)
    assert max(uploads[-3:]) * X[0].nbytes <= MIB


def test_a_card_with_no_room_at_all_raises(simulated):
    cuda.find_gpu(0)
    _ballast = simulated.occupy(leaving=100)
    with pytest.warns(PerformanceWarning), pytest.raises(MemoryError):
        fit()


def test_the_next_block_arrives_while_this_one_is_worked_on(gpu, monkeypatch):
    arrived, fill = threading.Semaphore(0), cuda.Uploader._fill
    monkeypatch.setattr(cuda.Uploader, "_fill", lambda *given: (fill(*given), arrived.release())[0])
    with config_context(working_memory=8):
        plan = plan_for(as_table(X), 3, "cuda")
    rows = open_rows(plan, as_table(X), BlockOptions("float64"))

    def sees_the_next(plan, block):
        n_due = (block.start == 0) + (block.start + block.values.shape[0] < len(X))
        return all(arrived.acquire(timeout=10) for _ in range(n_due))

    with plan:
        assert rows.map(sees_the_next) == [True] * 5


def test_a_bad_row_is_named_and_leaves_no_thread(gpu):
    table, n_threads = X.copy(), threading.active_count()
    table[9000, 5] = np.nan
    with config_context(working_memory=8), pytest.raises(ValueError, match="row 9000, column 5"):
        fit(table)
    assert threading.active_count() == n_threads


@pytest.mark.parametrize("working_memory", [4, 1024])
def test_an_iteration_waits_for_the_card_only_a_few_times(simulated, working_memory):
    """However many chunks the budget cuts a block into, and with no rows coming back."""
    device, noise = simulated.device, np.random.default_rng(0).normal(size=(20_000, 8))
    table, weights = device.put(noise, device.xp.float32), device.full(20_000, 2, device.wide)

    def traffic(max_iter):
        before = np.array([simulated.n_waits, simulated.bytes_to_host])
        with config_context(working_memory=working_memory), pytest.warns(match="max_iter"):
            KMeans(40, init=noise[:40], max_iter=max_iter).fit(table, sample_weight=weights)
        return [simulated.n_waits, simulated.bytes_to_host] - before

    n_waits, n_bytes = (traffic(7) - traffic(2)) / 5
    assert n_waits <= 3
    assert n_bytes <= 64  # The status, and two counts.
