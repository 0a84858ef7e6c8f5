"""The `MiniBatchKMeans` estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from kmeans_xp._arguments import Seed, as_generator, check_choice, check_integer, check_number
from kmeans_xp._blocks.columns import column_means
from kmeans_xp._blocks.rows import Rows
from kmeans_xp._blocks.survey import warn_of_blank_rows
from kmeans_xp._estimators.model import Model
from kmeans_xp._estimators.progress import check_verbose, progress_bar
from kmeans_xp._estimators.protocol import also_sklearns
from kmeans_xp._estimators.space import Space
from kmeans_xp._estimators.starts import count_starts, draw_start
from kmeans_xp._estimators.training import Training, count_labels
from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray, to_host
from kmeans_xp._runtime.metric import Metric, find_metric
from kmeans_xp._solver.batches import Draws
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.init.search import quick_search
from kmeans_xp._solver.lloyd import lloyd
from kmeans_xp._solver.minibatch import Batch, Running, Schedule, Stop, descend
from kmeans_xp._solver.partition import Partition
from kmeans_xp.exceptions import ConvergenceWarning, warn_caller

_TRIAL_STEPS = 3
_REASONS = {"tol": "small centers change", "max_no_improvement": "lack of improvement in inertia"}


class MiniBatchKMeans(Model):
    """k-means from small batches of rows: for streams, or for a quick approximate fit.

    Each centre is the running mean of all the rows that it has been given.

    Parameters
    ----------
    n_clusters : int, default=8
        At most the number of rows.
    metric : {"euclidean", "cosine"}, default="euclidean"
        Under "cosine", a row of zeros shapes no centre and gets the label -1.
    init : {"auto", "k-means++", "random", "gaussian"}, array, model or callable, default="auto"
        As for `KMeans`. "auto" is a short version of its search for a good optimum.
    n_init : int or "auto", default="auto"
        Starts to try, for a few steps on a sample; the best goes on. "auto" is 3 for "random" and
        callables, else 1.
    max_iter : int, default=100
        The most batches in `fit`, counted in passes over the table.
    batch_size : int, default=1024
        Rows per batch in `fit`, drawn by weight. A table that is no larger is its own batch.
    tol : float, default=0.0
        Stop when a batch moves the centres by less than this share of the inertia. 0 turns it off.
    max_no_improvement : int or None, default=10
        Stop when the batches' smoothed inertia has not fallen for this many. None turns it off.
    init_size : int or None, default=None
        Rows to draw the start from. None means three batches. On a large table, "auto" goes
        on to settle its centres on up to a quarter of the rows.
    reassignment_ratio : float, default=0.01
        A centre with under this share of the heaviest one's weight is moved to split another
        cluster, if that is expected to lower the inertia.
    compute_labels : bool, default=True
        Label the rows at the end. If False, there is no `labels_`, and `inertia_` and
        `cluster_sizes_` are estimates from the batches.
    random_state : int, Generator, RandomState or None, default=None
        What the start and the batches are drawn from. None follows `numpy.random.seed`.
    device : {None, "cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means where `X` lives.
    scale : {None, "standard", "auto", "log"}, default=None
        As for `KMeans`. In a stream, the first batch fixes the scaling.
    verbose : int, default=0
        Show a progress bar in `fit`, and say why it stopped.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    cluster_weights_ : array of shape (n_clusters,)
        The weight of the rows behind each centre, which slows its further movement.
    labels_, inertia_, cluster_sizes_
        As for `KMeans`, over the rows of the last call.
    n_steps_ : int
        The batches taken in.
    n_iter_ : int
        The passes over the table that `fit` began; 0 for a model that only saw a stream.
    converged_ : bool
        Whether `fit` was the last call, and stopped before `max_iter`.
    backend_, metric_, n_features_in_, feature_names_in_, column_names_, feature_scales_
        As for `KMeans`.
    feature_means_ : NumPy array of shape (n_features,)
        An estimate, unless `fit` was the last call and labelled the rows.

    References
    ----------
    Sculley, "Web-scale k-means clustering", WWW 2010.

    Examples
    --------
    >>> model = MiniBatchKMeans(2, init=[[0.0], [10.0]])
    >>> for batch in ([[0.0], [10.0]], [[2.0], [12.0]]):
    ...     _ = model.partial_fit(batch)
    >>> model.cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    __module__ = "kmeans_xp"  # Pickles then name the public class.

    cluster_weights_: Array
    n_steps_: int
    _remainders: Array | None
    """From the centres to the running means, unless they are one and the same.

    In float32 centres, small updates would be lost.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        reassignment_ratio: float = 0.01,
        compute_labels: bool = True,
        random_state: Seed = None,
        device: str | None = None,
        scale: str | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.reassignment_ratio = reassignment_ratio
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.device = device
        self.scale = scale
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X` from random batches, forgetting any earlier call.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows.
        y : any, default=None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            A row of weight w counts as w copies of it, and one of weight 0 as none.
        """
        metric, random = self._check_parameters(), as_generator(self.random_state)
        n_starts = count_starts(self.init, self.n_init, random_starts=3)
        with self._open_training(X, sample_weight, int(self.n_clusters), metric) as training:
            rows, draws = training.rows, Draws(training.rows, random)
            running = self._start(training, draws, n_starts, random)
            size = min(int(self.batch_size), rows.n_rows)
            # The small, tight clusters of sparse rows are ones that the search has chosen.
            is_chosen = rows.is_sparse and isinstance(self.init, str) and self.init == "auto"
            rules = self.tol, self.max_no_improvement, 0 if is_chosen else self.reassignment_ratio
            schedule = Schedule(size, int(self.max_iter) * rows.n_rows // size, *rules)
            with progress_bar(self.verbose, type(self).__name__, unit="batch") as tick:
                observe = None if tick is None else lambda cost: tick(f"mean cost={cost:.6g}")
                running, cost, stop = descend(draws, metric, running, schedule, observe)
            results = _resumable(rows, training.space, running, training.table.dtype)
            if self.compute_labels:
                partition = Partition.around(
                    rows, metric, training.to_points(results["cluster_centers_"])
                )
                results |= training.results(partition)
                means = training.means(partition)
            else:
                sizes = running.weights * (rows.n_rows / rows.plan.xp.sum(running.weights))
                results |= _describe(rows, sizes + 0.5, metric.objective(cost) * draws.total_weight)
                means = _estimate_means(draws.sample(size), training.space, running)
        self._report(stop, running.n_steps)
        n_iter = -(-running.n_steps * size // rows.n_rows)
        return self._store(
            training.space, means, n_iter_=n_iter, converged_=stop != "max_iter", **results
        )

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in `X` as one batch. A call that fails leaves the model as it was.

        The first batch also gives the start, so it should be a fair sample of the stream, with
        at least `n_clusters` rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            The rows.
        y : any, default=None
            Ignored.
        sample_weight : array of shape (n_samples,), default=None
            A row of weight w counts as w copies of it, and one of weight 0 as none.
        """
        if not self.__sklearn_is_fitted__():
            metric, random = self._check_parameters(), as_generator(self.random_state)
            n_starts = count_starts(self.init, self.n_init, random_starts=3)
            with self._open_training(X, sample_weight, int(self.n_clusters), metric) as training:
                running = self._start(training, Draws(training.rows, random), n_starts, random)
                running = running._replace(weights=running.weights * 0)  # The batch counts once.
                return self._step(training, running, training.table.dtype)
        space, centers = self._space(), self.cluster_centers_
        with space.survey(X, centers, sample_weight, n_calls=self.n_steps_ + 1) as seen:
            warn_of_blank_rows(seen.n_blank, seen.table, seen.metric)
            training, plan = Training(seen.table, seen.rows, space, seen.n_blank), seen.rows.plan
            put, wide = plan.device.put, plan.device.wide
            means = training.to_points(centers)
            means = means if self._remainders is None else means + put(self._remainders, wide)
            running = Running(put(means, wide), put(self.cluster_weights_, wide), self.n_steps_)
            single = ArrayDevice.of(centers).float_name(centers) == "float32"
            return self._step(training, running, "float32" if single else plan.home.wide_name)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the labels of `X`."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def set_partial_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under scikit-learn's metadata routing, ask for weights in `partial_fit`."""
        return self._request_weights("partial_fit", sample_weight)

    def _check_parameters(self) -> Metric:
        for name in ("n_clusters", "max_iter", "batch_size"):
            check_integer(name, getattr(self, name))
        for name, least in (("init_size", 1), ("max_no_improvement", 0)):
            if getattr(self, name) is not None:
                check_integer(f"{name}, if not None,", getattr(self, name), least)
        check_number("tol", self.tol)
        check_number("reassignment_ratio", self.reassignment_ratio)
        check_choice("compute_labels", self.compute_labels, (False, True))
        check_verbose(self.verbose)
        metric = find_metric(self.metric)
        if metric.center != "mean":
            raise ValueError(
                f"metric={self.metric!r} needs medians, which cannot be kept up batch by batch. "
                "KMeans finds them exactly, on files and Dask arrays too."
            )
        return metric

    def _sample_size(self, n_rows: int) -> int:
        n_clusters, size = int(self.n_clusters), self.init_size
        if size is None:
            size = 3 * self.batch_size if 3 * self.batch_size >= n_clusters else 3 * n_clusters
        elif size < n_clusters:
            size = 3 * n_clusters
            message = (
                f"init_size={self.init_size} should be larger than n_clusters={n_clusters}. "
                f"Using {size}."
            )
            warn_caller(message, RuntimeWarning)
        return min(int(size), n_rows)

    def _start(
        self, training: Training, draws: Draws, n_starts: int, random: np.random.Generator
    ) -> Running:
        """The best of `n_starts`. Only the search has put rows behind its centres."""
        rows, metric, n_clusters = training.rows, training.space.metric, int(self.n_clusters)
        size = self._sample_size(rows.n_rows)
        if isinstance(self.init, str) and self.init == "auto":
            searches = (
                quick_search(rows, Objective(metric), n_clusters, size, random)
                for _ in range(n_starts)
            )
            best = min(searches, key=Partition.inertia)
            weights = best.weights * (best.rows.n_rows / rows.n_rows) + draws.mean_weight
            return Running(best.points, weights)
        sample, objective = replace(training, rows=draws.sample(size)), Objective(metric)
        starts = [
            draw_start(sample, objective, self.init, n_clusters, random) for _ in range(n_starts)
        ]
        if n_starts > 1:
            # A start's own inertia says little about where it leads.
            runs = (lloyd(sample.rows, objective, start, _TRIAL_STEPS, 0) for start in starts)
            starts = [min((run.partition for run in runs), key=Partition.inertia).centers]
        device = rows.plan.device
        return Running(device.put(starts[0], device.wide), device.full(n_clusters, 0, device.wide))

    def _step(self, training: Training, running: Running, dtype: str) -> Self:
        rows, space = training.rows, training.space
        batch = Batch(rows, space.metric, running)
        running = batch.absorb(self.reassignment_ratio)
        results = _resumable(rows, space, running, dtype)
        if self.compute_labels:
            points = space.to_points(rows.plan, results["cluster_centers_"], rows.dtype)
            labels, sizes, inertia = batch.relabel(points)
            labels = training.mask(labels)
            sizes = count_labels(rows, labels, sizes.shape[0]) if training.n_blank else sizes
            results["labels_"] = rows.join(labels)
        else:
            sizes, inertia = batch.stats.sizes, space.metric.objective(batch.cost())
        results |= _describe(rows, sizes, inertia)
        is_blank, n_iter = training.n_blank == rows.n_rows, getattr(self, "n_iter_", 0)
        means = self.feature_means_ if is_blank else _estimate_means(rows, space, running)
        return self._store(space, means, n_iter_=n_iter, converged_=False, **results)

    def _report(self, stop: Stop, n_steps: int) -> None:
        if stop != "max_iter":
            if self.verbose:
                print(f"Converged ({_REASONS[stop]}) at step {n_steps}")
        elif self.tol or self.max_no_improvement is not None:
            advice = f"No convergence within max_iter={self.max_iter}. Raise max_iter or tol."
            warn_caller(advice, also_sklearns(ConvergenceWarning, "ConvergenceWarning"))


def _resumable(rows: Rows, space: Space, running: Running, dtype: str) -> dict[str, Any]:
    """The attributes from which `partial_fit` goes on."""
    plan = rows.plan
    centers = space.to_centers(plan, space.metric.embed(plan.xp, running.means), dtype)
    remainders = None
    if centers is not running.means:
        remainders = plan.home.put(running.means - space.to_points(plan, centers, None))
    return {
        "cluster_centers_": centers,
        "cluster_weights_": plan.home.put(running.weights),
        "n_steps_": running.n_steps,
        "_remainders": remainders,
    }


def _describe(rows: Rows, sizes: Array, inertia: float) -> dict[str, Any]:
    home = rows.plan.home
    return {
        "cluster_sizes_": home.put(sizes, home.index),
        "inertia_": inertia,
        "backend_": rows.plan.description,
    }


def _estimate_means(batch: Rows, space: Space, running: Running) -> HostArray:
    if space.scaling is not None:
        return space.scaling.means
    if space.metric.unit:
        return column_means(batch)
    weights = to_host(running.weights)
    return np.asarray(weights / weights.sum() @ to_host(running.means), np.float64)
