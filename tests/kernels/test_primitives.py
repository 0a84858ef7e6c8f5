"""Every version of every primitive, held to the naive oracle."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_xp import KMeans, config_context
from kmeans_xp._kernels.portable.assignment import (
    Centers,
    Changes,
    assign_rows,
    exact_labels,
    nearest,
)
from kmeans_xp._kernels.portable.distances import (
    PIECE,
    distances,
    piece_sums,
    trial_costs,
    two_nearest,
)
from kmeans_xp._kernels.portable.magnitude import largest_magnitude
from kmeans_xp._kernels.portable.sums import ClusterStats, cluster_stats, label_sums, own_costs
from kmeans_xp._kernels.portable.update import Momentum, RunningStats, update_centers
from kmeans_xp._runtime.arrays import HOST, to_host
from kmeans_xp._runtime.block import Block
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp._runtime.plan import make_plan
from tests import oracle

# Ragged against every vector width, with one shape large enough for groups of centres.
SHAPES = [(1, 2, 1), (131, 2, 3), (2100, 3, 5), (777, 17, 34), (1031, 45, 64)]
KINDS = ["blobs", "grid", "offset", "outlier"]


class Case:
    """A table, centres and weights on the host, and a plan for the backend under test."""

    def __init__(self, plan, metric, dtype, shape, kind):
        n_rows, n_features, n_clusters = shape
        random = np.random.default_rng([*shape, KINDS.index(kind)])
        points = oracle.blobs(n_rows + n_clusters, n_features, 4, seed=n_rows, spread=1)
        if kind == "grid":
            points = np.round(points) + 0.5
        if kind == "offset" and metric != "cosine":
            points += 1e4 if dtype == "float32" else 1e11
        if kind == "outlier":
            points[[0, -1]] *= 1e6
        self.plan, self.name, self.metric = plan, metric, find_metric(metric)
        self.X, self.centers = np.split(points.astype(dtype), [n_rows])
        self.weights = random.integers(0, 4, n_rows).astype(float) if n_rows % 2 else None
        self.rtol = 1e-10 if dtype == "float64" else 1e-4
        self.sum_rtol = 1e-10 if plan.device.wide_name == "float64" else 1e-4
        self.atol = self.rtol / 10 if metric == "cosine" else 0
        self.values = self.put(np.asfortranarray(self.X) if kind == "grid" else self.X)
        self.block = Block(self.values, None if self.weights is None else self.put(self.weights))

    def put(self, array):
        return self.plan.device.put(array)

    def embed(self, points):
        points = points.astype(np.float64)
        return oracle.unit(points) if self.name == "cosine" else points

    def costs(self, centers):
        return oracle.costs(self.X, centers, self.name) * (2 if self.name == "cosine" else 1)

    def assert_nearest(self, labels, centers):
        costs, labels = self.costs(centers), to_host(labels)
        assert labels.dtype == np.int32
        if self.plan.device.wide_name == "float64" and self.name != "cosine":
            assert_array_equal(labels, costs.argmin(axis=1))
        else:  # Exact ties may round differently here than in the oracle.
            chosen = costs[np.arange(len(costs)), labels]
            assert_allclose(chosen, costs.min(axis=1), self.sum_rtol / 100, self.sum_rtol / 100)

    def assert_totals(self, found, anchors, labels):
        offsets = self.embed(self.X) - anchors[labels]
        costs = (np.abs(offsets) if self.name == "manhattan" else offsets**2).sum(axis=1)
        weights = np.ones(len(costs)) if self.weights is None else self.weights
        terms = np.c_[offsets * weights[:, None], np.ones(len(costs)), weights, costs * weights]
        expected = np.zeros((len(anchors), terms.shape[1]))
        np.add.at(expected, labels, terms)
        allowed = self.sum_rtol * (np.abs(terms).sum(axis=0) + 1)
        assert (np.abs(to_host(found) - expected) <= allowed).all()


# The twins that each test must have run, wherever kernels are asked for.
TWINS = {
    "test_nearest": {"nearest"},
    "test_assignment_follows_moving_centers": {"assign_rows"},
    "test_update_centers": {"update_centers"},
    "test_cluster_stats_and_own_costs": {"cluster_stats", "own_costs"},
    "test_distances_and_two_nearest": {"distances", "two_nearest"},
    "test_trial_costs": {"trial_costs"},
    "test_largest_magnitude": {"largest_magnitude"},
    "test_label_sums": {"label_sums"},
}


@pytest.fixture
def plan(request, backend):
    with config_context(working_memory=16), make_plan(backend.device, 2**40) as made:
        yield made
    if backend.kernels == "fused":
        assert made.twins_run >= TWINS.get(request.node.originalname, set())
    else:
        assert not made.twins_run


@pytest.fixture(params=["float32", "float64"])
def cases(request, plan, metric):
    if request.param == "float64" and plan.device.wide_name != "float64":
        pytest.skip("the device has no float64")
    return [Case(plan, metric, request.param, shape, kind) for shape in SHAPES for kind in KINDS]


def test_nearest(cases):
    for case in cases:
        labels = nearest(case.plan, case.values, case.metric, case.put(case.centers))
        case.assert_nearest(labels, case.centers)


def test_assignment_follows_moving_centers(cases):
    random = np.random.default_rng(0)
    for case in cases:
        centers, anchors = case.centers, case.embed(case.centers)
        state, totals, before = None, 0, -1
        at = Centers.start(case.plan, case.metric, case.put(centers))
        for stride in (0.3, 0.01, 0.01, 2, 0):
            at = at.moved_to(case.plan, case.metric, case.put(centers))
            arguments = case.block, case.metric, at, case.put(anchors), state
            state, changes = assign_rows(case.plan, *arguments)
            labels, totals = to_host(state.labels).copy(), totals + to_host(changes.stats.table)
            case.assert_nearest(labels, centers)
            case.assert_totals(totals, anchors, labels)
            counted = True if case.weights is None else case.weights > 0
            assert to_host(changes.n_changed) == np.sum((labels != before) & counted)
            moves = random.normal(size=centers.shape) * (random.random((len(centers), 1)) < 0.4)
            moved = (centers + stride * moves).astype(centers.dtype)
            centers, before = moved, labels


@pytest.mark.parametrize("momentum", [None, Momentum(0.4, 0.2)])
def test_update_centers(cases, momentum):
    for case in cases[len(KINDS) : 4 * len(KINDS) : 3]:
        plan, metric, put, k = case.plan, case.metric, case.put, len(case.centers)
        labels = (np.arange(len(case.X)) % (k - 1)).astype(np.int32)  # The last cluster is empty.
        centers, points = Centers.start(plan, metric, put(case.centers)), case.embed(case.centers)
        running = RunningStats.empty(plan, centers.points)
        stats = cluster_stats.__wrapped__(plan, case.block, metric, centers.points, put(labels))
        changes, weighted = Changes(stats, put(np.array([7]))), case.weights is not None
        update = update_centers(plan, metric, centers, running, changes, weighted, momentum)

        members = (labels == np.arange(k - 1)[:, None]) * (case.weights if weighted else 1)
        offsets = case.embed(case.X) - points[labels]
        shifts = members @ offsets / members.sum(axis=1)[:, None]
        means, rtol = points[:-1] + shifts, 10 * case.sum_rtol
        assert_allclose(to_host(update.means)[:-1], means, rtol, rtol)
        targets = case.embed(means)
        expected = targets + (0.6 * (targets - points[:-1]) if momentum else 0)
        values, following, movement = map(to_host, update.next_centers)
        assert values.dtype == case.X.dtype
        assert_allclose(values, np.r_[expected, case.centers[-1:]], case.rtol, case.rtol)
        assert_allclose(following, case.embed(values), rtol, rtol)
        order = 2 if metric.squared else 1
        assert_allclose(movement, np.linalg.norm(following - points, order, axis=1), rtol, rtol)
        assert update.status[:3] == (7, 1, k - 1)
        if metric.squared and not update.status.n_inaccurate:
            costs = members @ (offsets**2).sum(axis=1)
            assert_allclose(to_host(update.costs)[:-1], costs, rtol)
            spread = members.sum(axis=0) @ ((offsets - shifts[labels]) ** 2).sum(axis=1)
            assert_allclose(update.status[4:], [costs.sum(), spread], 1000 * rtol)


def test_an_update_asks_for_a_recount_once_a_far_row_has_left(plan):
    put, metric = plan.device.put, find_metric("euclidean")
    centers = Centers.start(plan, metric, put(np.zeros((1, 1))))
    running, flags = RunningStats.empty(plan, centers.points), []
    for change in ([1e6, 3, 3, 1e12 + 2], [-1e6, -1, -1, -1e12]):
        changes = Changes(ClusterStats(put(np.array([change]))), put(np.array([1])))
        update = update_centers(plan, metric, centers, running, changes, False, None)
        running = update.running
        flags.append(update.status.n_inaccurate)
    assert flags == [0, 1]


def test_cluster_stats_and_own_costs(cases):
    for case in cases:
        labels = (np.arange(len(case.X)) * 7 % len(case.centers)).astype(np.int32)
        anchors, plan, put = case.embed(case.centers), case.plan, case.put
        totals = cluster_stats(plan, case.block, case.metric, put(anchors), put(labels))
        case.assert_totals(totals.table, anchors, labels)
        costs = own_costs(plan, case.values, case.metric, put(case.centers), put(labels))
        expected = case.costs(case.centers)[np.arange(len(labels)), labels]
        assert_allclose(to_host(costs), expected, case.sum_rtol, case.atol)


def test_distances_and_two_nearest(cases):
    for case in cases:
        arguments = case.plan, case.values, case.metric, case.put(case.centers)
        found = to_host(distances(*arguments))
        assert found.dtype == case.X.dtype
        assert_allclose(
            found, oracle.distances(case.X, case.centers, case.name), case.rtol, case.atol
        )
        labels, best, second = map(to_host, two_nearest(*arguments))
        costs = case.costs(case.centers)
        ranked = np.sort(np.c_[costs, np.full(len(costs), np.inf)], axis=1)
        assert_allclose(np.c_[best, second], ranked[:, :2], case.rtol, case.atol)
        assert_allclose(costs[np.arange(len(costs)), labels], best, case.rtol, case.atol)


def test_trial_costs(cases):
    for case in cases:
        closest, expected = None, np.inf
        for points in (case.centers[-1:], case.centers):
            closest, sums = trial_costs(
                case.plan, case.block, case.metric, case.put(points), closest
            )
            costs = case.costs(points).T
            expected = np.minimum(expected, costs[0])
            tried = np.minimum(costs, expected) * (1 if case.weights is None else case.weights)
            pieces = np.add.reduceat(tried, np.arange(0, len(case.X), PIECE), axis=1)
            assert_allclose(to_host(closest), expected, case.rtol, case.atol)
            assert_allclose(to_host(sums), pieces, case.rtol, case.atol * PIECE)


@pytest.mark.parametrize("position", [0, 9001, -1])
@pytest.mark.parametrize(("value", "largest"), [(-7, 7), (np.nan, np.inf), (-np.inf, np.inf)])
def test_largest_magnitude(plan, position, value, largest):
    values = np.ones((7001, 3), np.float32)
    values.flat[position] = value
    assert largest_magnitude(plan, plan.device.put(values)) == largest


def far_apart(points):
    """Half the rows and centres lie where float32 has no digit left for their differences."""
    return points + 1e9 * (np.arange(len(points)) % 2)[:, None]


@pytest.mark.parametrize("n_features", [2, 7, 101])
@pytest.mark.parametrize(
    "change",
    [
        far_apart,
        lambda points: far_apart(points * 1e3),
        *(lambda points, scale=scale: points * scale for scale in (1e-100, 1e-21, 4e18, 1e100)),
        lambda points: points * 10.0 ** (10 * (np.arange(len(points)) % 9 - 4))[:, None],
        lambda points: 1 + points * 1e-7,
    ],
)
def test_float64_beyond_the_reach_of_float32(metric, change, n_features):
    X, start = np.split(change(oracle.blobs(1164, n_features, 9, spread=1)), [1100])
    measure, random = find_metric(metric), np.random.default_rng(0)
    with config_context(kernels="fused"), make_plan(HOST, 2**40) as plan:
        centers, anchors, state = start, measure.embed(np, start), None
        for _ in range(4):
            before = Centers.start(plan, measure, centers)
            centers = centers + random.uniform(0, 0.03) * (X[:64] - centers)
            at = before.moved_to(plan, measure, centers)
            state, _ = assign_rows(plan, Block(X), measure, at, anchors, state)
            expected = exact_labels(plan, X, measure, centers)
            assert_array_equal(state.labels, expected)
            assert_array_equal(nearest(plan, X, measure, centers), expected)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("n_features", [1, 2, 3, 8])
def test_kernels_read_nothing_outside_the_table(dtype, order, n_features):
    size, page = 2048 * n_features * np.dtype(dtype).itemsize, mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 4 * page + size // page * page), np.uint8)
    for guard in (0, len(memory) - page):
        address = ctypes.c_void_p(memory.ctypes.data + guard)
        assert ctypes.CDLL(None).mprotect(address, page, 0) == 0
    for start in (page, len(memory) - page - size):
        X = memory[start : start + size].view(dtype).reshape((-1, n_features), order=order)
        X[:] = oracle.blobs(len(X), n_features, 5)
        with config_context(kernels="fused"):
            model = KMeans(5, init="k-means++", random_state=0).fit(X)
            assert_array_equal(model.transform(X).argmin(axis=1), model.predict(X))
            assert model.score(X) == pytest.approx(-oracle.inertia(X, model.cluster_centers_))


@pytest.mark.parametrize("shape", [(5,), (64,), (3, 69)])
def test_piece_sums(plan, shape):
    masses = np.random.default_rng(0).random(shape, np.float32)
    expected = np.add.reduceat(masses, range(0, shape[-1], 8), axis=-1, dtype=float)
    found = to_host(piece_sums(plan, plan.device.put(masses), 8))
    assert_allclose(found, expected, rtol=1e-12 if plan.device.wide_name == "float64" else 1e-5)


def test_label_sums(plan):
    random = np.random.default_rng(0)
    masses, labels = random.random(3001), random.integers(0, 6, 3001, np.int32)
    found = label_sums(plan, plan.device.put(masses), plan.device.put(labels), 7)
    assert_allclose(to_host(found), [masses[labels == j].sum() for j in range(7)], 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_few_rows_among_many_centers(plan, metric, dtype):
    for kind in KINDS if plan.device.wide_name == "float64" or dtype == "float32" else ():
        case = Case(plan, metric, dtype, (3, 5, 2000), kind)
        labels = nearest(plan, case.values, case.metric, case.put(case.centers))
        case.assert_nearest(labels, case.centers)
