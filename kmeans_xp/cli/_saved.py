"""A model file together with how its table was read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kmeans_xp.cli._roles import Request, Roles, lookup, read_with_roles
from kmeans_xp.cli._table import Table


@dataclass(frozen=True)
class Saved:
    model: Any
    columns: list[str]  # empty for a model that Python fitted on a bare array
    na: tuple[str, ...]
    id: str | None

    @classmethod
    def read(cls, path: Path) -> "Saved":
        from kmeans_xp._estimators.model_file import load_with_reading

        model, reading = load_with_reading(path)
        names = reading.get("columns") or model.column_names_ or ()
        id_ = next(iter(reading.get("id", [])), None)
        return cls(model, [str(name) for name in names], tuple(reading.get("na", [])), id_)

    def write(self, path: Path) -> None:
        from kmeans_xp._estimators.model_file import save

        id_ = [] if self.id is None else [self.id]
        save(self.model, path, {"columns": self.columns, "na": list(self.na), "id": id_})

    def check_refit(self, ks: range | None) -> None:
        n_clusters = len(self.model.cluster_centers_)
        if ks not in (None, range(n_clusters, n_clusters + 1)):
            raise ValueError(f"--init keeps the model's {n_clusters} clusters. Drop -k.")

    def match_columns(self, table: Table, request: Request) -> Roles:
        """Read the model's columns by name, or by position where either side has no names."""
        named = self.model.column_names_ is not None
        has_header = table.source.header is not None
        by_name = all(map(table.find, self.columns)) or (named and has_header)
        if self.columns and by_name:
            wanted = replace(request, columns=self.columns, columns_from="the model")
            roles = read_with_roles(table, wanted)
            if request.columns and set(roles.features) != set(
                lookup(table, request.columns, "--columns")
            ):
                raise ValueError("--init keeps the model's columns. Drop --columns.")
            return roles
        roles = read_with_roles(table, request)
        if len(roles.features) != self.model.n_features_in_:
            raise ValueError(
                f"the model needs {self.model.n_features_in_} columns of numbers, but this has "
                f"{len(roles.features)}, and there are no names to match them by."
            )
        table.notes.append("The columns are matched by position, for want of names.")
        return roles
