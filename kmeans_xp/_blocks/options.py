"""How a table's raw rows become blocks: their float type, layout and scaling."""

from dataclasses import dataclass

from kmeans_xp._runtime.arrays import Array, HostArray
from kmeans_xp._runtime.plan import Plan


@dataclass(frozen=True)
class Scaling:
    """Distances are measured on (row - means) / scales, in the widest type."""

    means: HostArray
    scales: HostArray

    def apply(self, plan: Plan, values: Array) -> Array:
        put, wide = plan.device.put, plan.device.wide
        return (put(values, wide) - put(self.means, wide)) / put(self.scales, wide)

    def undo(self, plan: Plan, values: Array) -> Array:
        put, wide = plan.device.put, plan.device.wide
        return values * put(self.scales, wide) + put(self.means, wide)


@dataclass(frozen=True)
class BlockOptions:
    """How a table's rows become blocks."""

    dtype: str
    scaling: Scaling | None = None
    directions: bool = False
    """Whether every row must have a direction, as the cosine metric needs."""
    many_passes: bool = False
    """Whether it pays to hold on to converted blocks."""
    tasks_check: bool = False
    """Whether the tasks notice bad values themselves, so that blocks need no check first."""

    def prepare(self, plan: Plan, raw: Array, by_rows: bool = False) -> Array:
        """Convert raw rows. With `by_rows`, lay them out row after row if that is quicker."""
        device = plan.device
        dtype, raw = getattr(plan.xp, self.dtype), device.put(raw)
        if self.scaling is None and device.is_ready(raw, dtype, by_rows):
            return raw
        scaling = self.scaling

        def convert(rows: Array) -> Array:
            return rows if scaling is None else scaling.apply(plan, rows)

        return plan.rewrite(raw, dtype, convert)
