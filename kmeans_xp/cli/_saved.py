"""A model file together with how its table was read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kmeans_xp._io.sheet.roles import Request, Roles, lookup, read_with_roles
from kmeans_xp._io.sheet.sheet import Sheet


@dataclass(frozen=True)
class Saved:
    model: Any
    columns: list[str]  # empty for a model that Python fitted on a bare array
    na: tuple[str, ...]
    id: str | None

    @classmethod
    def of(cls, model: Any, sheet: Sheet, roles: Roles) -> "Saved":
        names = [column.name for column in roles.features]
        return cls(model, names, sheet.options.na, roles.id.name if roles.id else None)

    @classmethod
    def read(cls, path: Path) -> "Saved":
        from kmeans_xp._estimators.model_file import load_with_reading

        model, reading = load_with_reading(path)
        names = reading.get("columns") or model.column_names_ or ()
        id_ = next(iter(reading.get("id", [])), None)
        return cls(model, [str(name) for name in names], tuple(reading.get("na", [])), id_)

    def write(self, path: Path) -> None:
        from kmeans_xp._estimators.model_format import save

        id_ = [] if self.id is None else [self.id]
        save(self.model, path, {"columns": self.columns, "na": list(self.na), "id": id_})

    def check_refit(self, ks: range | None) -> None:
        n_clusters = len(self.model.cluster_centers_)
        if ks not in (None, range(n_clusters, n_clusters + 1)):
            raise ValueError(f"--init keeps the model's {n_clusters} clusters. Drop -k.")

    def read_its_columns(self, sheet: Sheet, request: Request, progress: bool) -> Roles:
        """Read the model's columns by name, or by position where either side has no names."""
        if request.id is None and self.id is not None and sheet.find(self.id):
            request = replace(request, id=self.id)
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
        roles = read_with_roles(sheet, request, progress)
        if len(roles.features) != self.model.n_features_in_:
            raise ValueError(
                f"the model needs {self.model.n_features_in_} columns of numbers, but this has "
                f"{len(roles.features)}, and there are no names to match them by."
            )
        sheet.notes.append("The columns are matched by position, for want of names.")
        return roles
