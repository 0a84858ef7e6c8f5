"""`choose_k`: checks its arguments, and runs the steps of a sweep."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kmeans_xp._arguments import Seed, as_generator, check_choice, check_enough_rows, check_integer
from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._estimators.progress import progress_bar
from kmeans_xp._estimators.training import Training
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime.arrays import to_host
from kmeans_xp._solver.centers import Objective
from kmeans_xp.metrics._inputs import is_estimator
from kmeans_xp.selection._fits import fit_each
from kmeans_xp.selection._range import default_ks
from kmeans_xp.selection._reference import is_clustered
from kmeans_xp.selection._scores import score_models
from kmeans_xp.selection._sweep import Sweep
from kmeans_xp.selection._votes import SHARP_BEND, bend, choose

MAX_KS = 1000
"""The most values of k in one sweep. Each keeps its model, and a label for every row."""
# A winner at the edge of the k that were tried close together has this many more tried beside it.
_MARGIN = 4
# Noise of this many rows, and this many a cluster, never has both a sharp bend and this silhouette.
_AMPLE_ROWS, _AMPLE_PER_CLUSTER, _STRONG_SILHOUETTE = 100, 8, 0.6


def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    sample_weight: Any = None,
    silhouette: str | None = "auto",
    random_state: Seed = None,
    verbose: int = 0,
    **options: Any,
) -> Sweep:
    """Fit and score a `KMeans` for every k, and let five criteria vote for the best.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    ks : iterable of int, default=None
        Up to 1,000 numbers of clusters to try. 1 is allowed. None tries 2 to 10, and goes on, to
        about 500 at most, where the table shows signs of more groups.
    sample_weight : array of shape (n_samples,), default=None
        A row of weight w counts as w copies of it. Weights that average under 1 are scaled up.
    silhouette : {"auto", "exact", None}, default="auto"
        "auto" is exact where that is cheap, and otherwise an estimate with a 95% interval.
    random_state : int, Generator, RandomState or None, default=None
    verbose : int, default=0
        Show a progress bar.
    **options
        Passed to `KMeans`, such as `metric`, `scale` and `missing`. Scores are measured after
        scaling.

    Returns
    -------
    Sweep
        Print it for the table of scores. `best_k` and `model` are the choice, and `clear` says
        whether to trust it. If not, `shortlist` holds the k worth a look.

    See Also
    --------
    stability : Tests which clusters of a model would survive another sample.

    References
    ----------
    Tibshirani, Walther and Hastie, "Estimating the number of clusters in a data set via the gap
    statistic", 2001.

    Examples
    --------
    >>> X = [[center + step] for center in (0, 100, 200) for step in range(10)]
    >>> sweep = choose_k(X, random_state=0)
    >>> sweep.best_k, sweep.clear
    (3, True)
    """
    check_choice("silhouette", silhouette, ("auto", "exact", None))
    if is_estimator(X) or is_estimator(ks):
        raise TypeError(
            "choose_k takes the table, and fits its own models: choose_k(X, scale='standard'). "
            "For a Pipeline's earlier steps, pass the rows pipeline[:-1].fit_transform(X)."
        )
    template = _template(options, random_state, verbose)
    objective, random = template._check_parameters(), as_generator(random_state)
    table = as_table(X)
    n_rows = table.shape[0]
    wanted = None if ks is None else _sorted_ks(ks, n_rows)
    # The plan must suit all the fits, and the silhouettes' pairs, which are measured only once.
    n_points = min(n_rows, sum(wanted or range(11)) + n_rows // 100)
    most = wanted[-1] if wanted else 1
    opened = template._open_training(
        table, sample_weight, most, objective.metric, n_points=n_points
    )
    with opened as data:
        objective = replace(objective, metric=data.space.metric)
        arguments = data, objective, template, silhouette, random
        if wanted is not None:
            return _sweep(*arguments, wanted, is_given=True)
        wanted = default_ks(data.rows, objective.metric, n_rows - data.n_blank, random)
        sweep = _sweep(*arguments, wanted, is_given=False)
        if sweep.best_k > 10 and not {sweep.best_k - 1, sweep.best_k + 1} <= set(wanted):
            near = range(sweep.best_k - _MARGIN, sweep.best_k + _MARGIN + 1)
            return _sweep(*arguments, sorted({*wanted, *near}), is_given=False)
        return sweep


def _sweep(
    data: Training,
    objective: Objective,
    template: KMeans,
    silhouette: str | None,
    random: np.random.Generator,
    ks: list[int],
    is_given: bool,
) -> Sweep:
    n_rows = data.rows.n_rows - data.n_blank
    # The k just outside the range tell a score that peaks at its end from one that only improves.
    outside = {k for k in (ks[0] - 1, ks[-1] + 1) if 1 < k < n_rows and ks[-1] > 1}
    # One cluster is the baseline of both the elbow and the test for structure.
    fitted = sorted({1, *ks, *outside})
    with progress_bar(template.verbose, "choose_k", len(fitted) + 2, "step") as tick:
        done = tick or (lambda note: None)
        models = {}
        for model in fit_each(data, objective, template, fitted, ks if is_given else [], random):
            models[model.n_clusters] = model
            done(f"fitted k={model.n_clusters}")
        inertias = {k: model.inertia_ for k, model in models.items()}
        if not is_given:  # There may be fewer distinct rows than the range has clusters.
            ks = [k for k in ks if to_host(models[k].cluster_sizes_).all()] or [1]
        scored = [model for k, model in models.items() if k in ks or k in outside]
        scores, method = score_models(data, scored, silhouette, random)
        done("scored")
        choice = choose(scores, inertias, ks, objective.metric.name == "euclidean")
        best_k = choice.shortlist[0]
        clustered = (
            n_rows >= max(_AMPLE_ROWS, _AMPLE_PER_CLUSTER * best_k)
            and bend(inertias, best_k) >= SHARP_BEND
            and bool(scores["silhouette"][scores["k"] == best_k][0] >= _STRONG_SILHOUETTE)
        ) or is_clustered(data.rows, objective, inertias, choice.shortlist, random)
        done("compared with noise")
    clear = choice.is_firm and clustered
    shortlist = [1] * (1 in ks and not clustered) + choice.shortlist
    return Sweep(
        best_k=shortlist[0],
        models={k: models[k] for k in ks},
        scores={name: column[np.isin(scores["k"], ks)] for name, column in scores.items()},
        votes=choice.votes,
        clustered=clustered,
        silhouette=method,
        clear=clear,
        shortlist=shortlist[:1] if clear else list(dict.fromkeys(shortlist)),
        _beyond=choice.beyond,
    )


def _template(options: dict[str, Any], random_state: Seed, verbose: int) -> KMeans:
    limits = {"size_min", "size_max"}
    if any(options.get(name) is not None for name in limits):
        raise ValueError("Size limits suit only one k. Choose k without them, and then fit KMeans.")
    known = KMeans().get_params().keys() - {"n_clusters"}
    if unknown := sorted(options.keys() - known):
        raise TypeError(f"choose_k has no option {unknown[0]!r}. It takes {sorted(known)} and ks.")
    template = KMeans(random_state=random_state, verbose=verbose, **options)
    if not (isinstance(template.init, str) or callable(template.init)):
        raise ValueError("init must be a name or a callable: given centres suit only one k.")
    return template


def _sorted_ks(ks: Any, n_rows: int) -> list[int]:
    if not isinstance(ks, Iterable):
        raise TypeError(f"ks must list the numbers of clusters, as range(2, 11) does; got {ks!r}.")
    found = set()
    for count, k in enumerate(ks, start=1):
        found.add(check_integer("Each of ks", k))
        check_enough_rows(n_rows, k)
        if count > MAX_KS:
            raise ValueError(
                f"ks lists over {MAX_KS:,} numbers of clusters, which is the limit. Take steps "
                "first, as range(50, 5001, 50) does, and then every k near the best."
            )
    if not found:
        raise ValueError("ks is empty. Pass the numbers of clusters to try, such as range(2, 11).")
    return sorted(found)
