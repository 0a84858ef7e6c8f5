"""The `KMeans` estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

from kmeans_xp._arguments import Seed, as_generator, check_choice, check_integer, check_number
from kmeans_xp._estimators.history import HistoryStep
from kmeans_xp._estimators.limited_labels import table_checksum
from kmeans_xp._estimators.model import Model
from kmeans_xp._estimators.progress import check_verbose, progress_bar
from kmeans_xp._estimators.protocol import also_sklearns
from kmeans_xp._estimators.starts import count_starts, draw_start, is_model
from kmeans_xp._estimators.training import Training
from kmeans_xp._runtime.arrays import Array
from kmeans_xp._runtime.metric import find_metric
from kmeans_xp._solver.centers import Objective
from kmeans_xp._solver.limits.assignment import LimitedAssigner
from kmeans_xp._solver.limits.search import search_within
from kmeans_xp._solver.limits.sizes import SizeLimits, check_size_limits
from kmeans_xp._solver.lloyd import Run, lloyd
from kmeans_xp._solver.partition import Partition
from kmeans_xp.exceptions import ConvergenceWarning, EmptyClusterWarning, warn_caller


class KMeans(Model):
    """Exact k-means, k-medians and spherical k-means, on any Array API array or data frame.

    Parameters
    ----------
    n_clusters : int, default=8
        At most the number of rows.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        "l2" and "l1" are other names for the first two. Under "cosine", a row of zeros shapes no
        centre and gets the label -1.
    center : {"auto", "mean"}, default="auto"
        "auto" is what minimises the metric's cost: the mean, the median or the unit mean.
        "mean" forces plain means, which under another metric need not converge.
    init : {"auto", "k-means++", "random", "gaussian"}, array, model or callable, default="auto"
        "auto" searches for a good optimum. The others are textbook starts: greedy k-means++, rows
        drawn by weight, the column means plus standard normal noise, given centres, a fitted
        model's centres, or `init(X, n_clusters, random_state)`. Cluster i starts at given centre
        i. A model must have the same `metric`, and the same `scale` unless this one's is "auto".
    n_init : int or "auto", default="auto"
        Starts, of which the lowest inertia wins. "auto" is 10 for "random" and callables, else 1.
    max_iter : int, default=300
        The most centre updates in a Lloyd run on all rows.
    tol : float, default=2e-5
        Stop when an update gains less than this share of the inertia. With 0, run until no label
        changes.
    random_state : int, Generator, RandomState or None, default=None
        What the start is drawn from. None follows `numpy.random.seed`.
    device : {None, "cpu", "cuda", "cuda:N", "auto"}, default=None
        Where to compute. None means where `X` lives.
    scale : {None, "standard", "auto", "log"}, default=None
        Measure distance on standardised columns. "auto" does so when the columns seem to be in
        mixed units, and leaves pixels and embeddings alone. "log" first takes a signed logarithm
        of each strongly skewed column. Centres and `init` stay in the table's own units.
    size_min, size_max : int, default=None
        The fewest and most rows of a cluster, whatever their weights. Each assignment is then the
        cheapest within these limits. `labels_` keeps to them, but `predict` does not.
    missing : {"raise", "ignore"}, default="raise"
        "ignore" leaves NaN and null cells out of distances and centres, so that the inertia is
        the cost over the observed cells. A row with no value gets the label -1. The cosine
        metric refuses missing cells either way.
    history : bool, default=False
        Record `history_`.
    verbose : int, default=0
        Above 0, show a progress bar.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Accepted for scikit-learn's sake, and changes nothing.
    copy_x : bool, default=True
        Likewise; `X` is never written to.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    cluster_sizes_ : array of shape (n_clusters,)
        Rows per cluster, whatever their weights.
    labels_ : int32 array of shape (n_samples,)
        -1 for a row with no value, or under the cosine metric no direction.
    inertia_ : float
        The weighted sum of squared distances (Euclidean), distances (Manhattan) or 1 - cos.
    n_iter_ : int
    converged_ : bool
    history_ : tuple of HistoryStep, or None
        The start and each update of the winning run on all rows.
    backend_ : str
        What computed the fit, such as "numpy/cpu/fused".
    metric_ : str
    n_features_in_ : int
    feature_names_in_ : array of str
        Only for a frame whose column names are all strings.
    column_names_ : tuple or None
        A frame's column names, of any type.
    feature_means_, feature_scales_ : NumPy arrays of shape (n_features,)
        The columns' weighted means, and their divisors or None where nothing was scaled.
    feature_log_units_ : NumPy array of shape (n_features,), or None
        Under `scale="log"`, a column whose unit is above 0 becomes sign(x) * log(1 + |x| / unit)
        before it is standardised.

    See Also
    --------
    MiniBatchKMeans : For streams.
    choose_k : Fits and scores a range of `n_clusters`.

    References
    ----------
    Lloyd, "Least squares quantization in PCM", 1982.
    Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", 2007.
    Fritzke, "Breathing k-means", 2020.
    Bradley, Mangasarian and Street, "Clustering via concave minimization", 1996 (k-medians).
    Dhillon and Modha, "Concept decompositions for large sparse text data using clustering", 2001
    (spherical k-means).
    Bradley, Bennett and Demiriz, "Constrained k-means clustering", 2000 (size limits).
    Chi, Chi and Baraniuk, "k-POD: a method for k-means clustering of missing data", 2016 (the
    objective under `missing="ignore"`).

    Examples
    --------
    >>> model = KMeans(2, init=[[0.0], [10.0]]).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> model.cluster_centers_.tolist(), model.inertia_
    ([[1.0], [11.0]], 4.0)
    >>> model.predict([[3.0], [9.0]]).tolist()
    [0, 1]
    """

    __module__ = "kmeans_xp"  # Pickles then name the public class.

    history_: tuple[HistoryStep, ...] | None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        center: str = "auto",
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 2e-5,
        random_state: Seed = None,
        device: str | None = None,
        scale: str | None = None,
        size_min: int | None = None,
        size_max: int | None = None,
        missing: str = "raise",
        history: bool = False,
        verbose: int = 0,
        algorithm: str = "lloyd",
        copy_x: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.center = center
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.scale = scale
        self.size_min = size_min
        self.size_max = size_max
        self.missing = missing
        self.history = history
        self.verbose = verbose
        self.algorithm = algorithm
        self.copy_x = copy_x

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`. A call that fails leaves the model as it was.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a SciPy sparse matrix, a data frame, a Dask collection, or the path of a file.
        y : ignored, default=None
        sample_weight : array of shape (n_samples,), default=None
            A row of weight w counts as w copies of it, and one of weight 0 as none.
        """
        objective = self._check_parameters()
        n_starts, random = count_starts(self.init, self.n_init), as_generator(self.random_state)
        n_clusters = int(self.n_clusters)
        # Within limits, a step on the portable path costs what many plain ones do, so that even a
        # small fit is worth the kernels.
        n_calls = 1 if self.size_min is None and self.size_max is None else 64
        opened = self._open_training(
            X, sample_weight, n_clusters, objective.metric, n_calls=n_calls
        )
        with opened as training:
            objective = replace(objective, metric=training.space.metric)
            limits = self._limits(training)

            def start() -> Array | Partition:
                if limits and isinstance(self.init, str) and self.init == "auto":
                    return search_within(training.rows, objective, limits, n_clusters, random)
                return draw_start(training, objective, self.init, n_clusters, random)

            return self._fit_from(training, start, n_starts)

    def _check_parameters(self) -> Objective:
        check_integer("n_clusters", self.n_clusters)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        check_choice("center", self.center, ("auto", "mean"))
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        check_choice("history", self.history, (False, True))
        check_choice("copy_x", self.copy_x, (False, True))
        check_verbose(self.verbose)
        return Objective(find_metric(self.metric), force_means=self.center == "mean")

    def _limits(self, training: Training) -> SizeLimits | None:
        sizes = self.size_min, self.size_max
        return check_size_limits(*sizes, int(self.n_clusters), training.rows, training.n_blank)

    def _fit_from(
        self,
        training: Training,
        start: Callable[[], Array | Partition],
        n_starts: int = 1,
        *,
        warn: bool = True,
    ) -> Self:
        """Keep the best of `n_starts` Lloyd runs on all rows, each from `start()`."""
        with progress_bar(self.verbose, type(self).__name__) as tick:
            attempts = (self._run(training, start(), tick) for _ in range(n_starts))
            run, steps = next(attempts)
            for other, other_steps in attempts:
                # A gain within rounding is the same optimum, and must not renumber it.
                if other.partition.inertia() < run.partition.inertia() * (1 - 1e-10):
                    run, steps = other, other_steps
                del other
        results = training.results(run.partition)
        if self._limits(training):
            points = training.to_points(results["cluster_centers_"])
            results["_table_checksum"] = table_checksum(
                training.rows, training.space.metric, points, results["labels_"]
            )
        if steps:
            steps[-1] = replace(steps[-1], inertia=results["inertia_"])
        if warn:
            self._warn_about(run)
        return self._store(
            training.space,
            training.means(run.partition),
            n_iter_=run.n_iter,
            converged_=run.stop == "converged",
            history_=tuple(steps) or None,
            **results,
        )

    def _run(
        self, training: Training, start: Array | Partition, tick: Callable[[str], None] | None
    ) -> tuple[Run, list[HistoryStep]]:
        steps: list[HistoryStep] = []

        def observe(partition: Partition) -> None:
            inertia, n_changed = partition.inertia(), partition.n_changed
            if self.history:
                centers = training.to_centers(partition.centers)
                steps.append(HistoryStep(centers, inertia, n_changed, training.space))
            if tick:
                tick(f"inertia={inertia:.6g}, changed={n_changed}")

        objective = Objective(training.space.metric, force_means=self.center == "mean")
        if limits := self._limits(training):
            objective = replace(objective, assign=LimitedAssigner(limits, int(self.n_clusters)))
        observer = observe if self.history or tick else None
        return lloyd(training.rows, objective, start, self.max_iter, self.tol, observer), steps

    def _warn_about(self, run: Run) -> None:
        n_filled = self.n_clusters - run.partition.n_empty
        notes: list[tuple[type[Warning], str]] = []
        if run.stop == "max_iter":
            advice = f"No convergence within max_iter={self.max_iter}. Raise max_iter or tol."
            notes.append((ConvergenceWarning, advice))
        if run.stop == "cycle":
            advice = "The centres went round in a cycle. center='auto' always converges."
            notes.append((ConvergenceWarning, advice))
        if n_filled < self.n_clusters:
            advice = (
                f"Number of distinct clusters ({n_filled}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X."
            )
            notes.append((EmptyClusterWarning, advice))
        elif run.refilled and is_model(self.init):
            advice = "A cluster of the init model lost all its rows, and its number was reused."
            notes.append((EmptyClusterWarning, advice))
        for kind, advice in notes:
            warn_caller(advice, also_sklearns(kind, "ConvergenceWarning"))
