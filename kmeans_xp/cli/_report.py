"""Hands a fit to `explain`, with the columns that the model did not use."""

from argparse import Namespace
from typing import Any

import numpy as np

import kmeans_xp
from kmeans_xp._io.sheet.features import Features
from kmeans_xp._io.sheet.gaps import without_gaps
from kmeans_xp._io.sheet.roles import Roles
from kmeans_xp._io.sheet.sheet import Sheet
from kmeans_xp._text import count
from kmeans_xp.cli._fitting import Fit
from kmeans_xp.cli._labelling import RowLabels

# What --ignore names stays off the page, which may be passed around.
_DESCRIBED = ("text", "--truth", "not in --columns", "beside the vectors")


def write_report(
    arguments: Namespace,
    sheet: Sheet,
    roles: Roles,
    X: Features,
    fitted: Fit,
    labelling: RowLabels,
    notes: list[str],
) -> None:
    model, table, id_name = fitted.model, X, None
    if model.metric_ == "cosine" and fitted.n_rows < sheet.n_rows:
        table = without_gaps(X, np.ones(sheet.n_rows, bool), model.feature_means_)
    elif X.names == tuple(X.headings):
        others = [c for c in sheet.columns if roles.left_out.get(c.name) in _DESCRIBED]
        ids = [roles.id] if roles.id else []
        described = [column for column in others if not column.is_date]
        table = sheet.as_frame([*ids, *roles.features, *described], texts=ids)
        id_name = roles.id and roles.id.name
    options: dict[str, Any] = {"labels": labelling.labels, "sample_weight": fitted.weights}
    kmeans_xp.explain(model, table, id=id_name, **options).save(
        arguments.report,
        title=f"{count(model.n_clusters, 'segment')} in {sheet.name}",
        sweep=fitted.sweep,
        notes=notes,
        random_state=arguments.seed,
    )
