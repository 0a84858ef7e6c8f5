"""`choose_k`: checks its arguments, and runs the steps of a sweep."""

from collections.abc import Iterable
from typing import Any

from kmeans_xp._arguments import Seed, as_generator, check_choice, check_enough_rows, check_integer
from kmeans_xp._estimators.kmeans import KMeans
from kmeans_xp._estimators.progress import progress_bar
from kmeans_xp._estimators.training import open_training
from kmeans_xp._io.inputs import as_table
from kmeans_xp._runtime.metric import EUCLIDEAN
from kmeans_xp.selection._fits import fit_each
from kmeans_xp.selection._reference import is_clustered
from kmeans_xp.selection._scores import score_models
from kmeans_xp.selection._sweep import Sweep
from kmeans_xp.selection._votes import cast_votes, count_votes


def choose_k(
    X: Any,
    ks: Iterable[int] = range(2, 11),
    *,
    silhouette: str | None = "auto",
    random_state: Seed = None,
    verbose: int = 0,
    **options: Any,
) -> Sweep:
    """Fit and score a `KMeans` for every k, and let five criteria vote for the best.

    Parameters
    ----------
    X : table of shape (n_samples, n_features)
    ks : iterable of int
        The numbers of clusters to try. 1 is allowed.
    silhouette : {"auto", "exact", None}
        "auto" is exact where that is cheap, and otherwise an estimate with a 95% interval.
    random_state : int, Generator, RandomState or None
    verbose : int
        Show a progress bar.
    **options
        Passed to `KMeans`, such as `metric` and `scale`. Scores are measured after scaling.

    Returns
    -------
    Sweep
        Print it for the table of scores. It holds `best_k`, `model`, `models`, `scores`, `votes`
        and `clustered`.

    Examples
    --------
    >>> X = [[center + step] for center in (0, 100, 200) for step in range(10)]
    >>> choose_k(X, range(1, 7), random_state=0).best_k
    3
    """
    check_choice("silhouette", silhouette, ("auto", "exact", None))
    template = _template(options, random_state, verbose)
    objective, random = template._check_parameters(), as_generator(random_state)
    table = as_table(X)
    wanted = _sorted_ks(ks, table.shape[0])
    # One cluster is the baseline of both the elbow and the test for structure.
    fitted = sorted({1, *wanted})
    # The plan must suit all the fits, and the silhouettes' pairs, which are measured only once.
    n_points = min(table.shape[0], sum(wanted) + table.shape[0] // 100)
    settings: dict[str, Any] = {"scale": template.scale, "device": template.device}
    with (
        open_training(table, None, n_points, objective.metric, owner="KMeans", **settings) as data,
        progress_bar(verbose, "choose_k", len(wanted) + 2, "step") as tick,
    ):
        done = tick or (lambda note: None)
        models = {}
        for model in fit_each(data, objective, template, fitted, random):
            models[model.n_clusters] = model
            if model.n_clusters in wanted:
                done(f"fitted k={model.n_clusters}")
        inertias = {k: model.inertia_ for k, model in models.items()}
        models = {k: models[k] for k in wanted}
        scores, method = score_models(data, list(models.values()), silhouette, random)
        done("scored")
        votes = cast_votes(scores, inertias, objective.metric == EUCLIDEAN)
        best_k = count_votes(votes, wanted[0])
        likely = [best_k, *votes.values()]
        clustered = is_clustered(data.rows, objective, inertias, likely, random)
        done("compared with noise")
    best_k = 1 if 1 in wanted and not clustered else best_k
    return Sweep(best_k, models, scores, votes, clustered, method)


def _template(options: dict[str, Any], random_state: Seed, verbose: int) -> KMeans:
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
    for k in ks:
        found.add(check_integer("Each of ks", k))
        check_enough_rows(n_rows, k)
    if not found:
        raise ValueError("ks is empty. Pass the numbers of clusters to try, such as range(2, 11).")
    return sorted(found)
