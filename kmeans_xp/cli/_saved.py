"""A model file together with how its table was read."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from kmeans_xp._io.sheet.roles import Request, Roles, lookup, read_with_roles
from kmeans_xp._io.sheet.sheet import Sheet


@dataclass(frozen=True)
class SavedFit:
    model: Any
    columns: list[str]
    """Empty for a model that Python fitted on a bare array."""
    na: list[str]
    id: list[str]
    weights: list[str]
    """As with `id`, the column's name, if there was one."""
    deviations: list[str]
    """Those of the training table's features, by which to notice a broken file."""

    @classmethod
    def of(cls, model: Any, sheet: Sheet, roles: Roles, deviations: Iterable[float]) -> "SavedFit":
        columns, id_, weights = (
            [column.name for column in some if column]
            for some in (roles.features, [roles.id], [roles.weights])
        )
        spreads = [f"{deviation:.4g}" for deviation in deviations]
        return cls(model, columns, list(sheet.options.na), id_, weights, spreads)

    @classmethod
    def read(cls, path: Path) -> "SavedFit":
        from kmeans_xp._estimators.model_file import load_with_reading  # `describe` needs none.

        model, reading = load_with_reading(path)
        reading["columns"] = reading.get("columns") or list(map(str, model.column_names_ or ()))
        return cls(model, *(reading.get(field.name, []) for field in fields(cls)[1:]))

    def write(self, path: Path) -> None:
        from kmeans_xp._estimators.model_format import save

        save(self.model, path, {f.name: getattr(self, f.name) for f in fields(self)[1:]})

    def check_refit(self, ks: range | None) -> None:
        n_clusters = len(self.model.cluster_centers_)
        if ks not in (None, range(n_clusters, n_clusters + 1)):
            raise ValueError(f"--init keeps the model's {n_clusters} clusters. Drop -k.")

    def read_its_columns(self, sheet: Sheet, request: Request, progress: bool) -> Roles:
        """Read the model's columns by name, or by position where either side has no names."""
        # A saved index has no name of its own, and has to prove again that it identifies rows.
        for name in self.id:
            if request.id is None and sheet.find(name) and not name.startswith("Unnamed: "):
                request = replace(request, id=name)
        named = self.model.column_names_ is not None
        has_header = sheet.source.header is not None
        by_name = all(map(sheet.find, self.columns)) or (named and has_header)
        if self.columns and by_name:
            wanted = replace(request, columns=self.columns, columns_from="the model")
            roles = read_with_roles(sheet, wanted, progress)
            if request.columns and set(roles.features) != set(
                lookup(sheet, request.columns, "--columns")
            ):
                raise ValueError("--init keeps the model's columns. Drop --columns.")
            return roles
        if len(sheet.columns) == self.model.n_features_in_ and not request.columns:
            request = replace(request, columns=[column.name for column in sheet.columns])
        roles = read_with_roles(sheet, request, progress)
        sheet.notes.append("The columns are matched by position, for want of names.")
        return roles
