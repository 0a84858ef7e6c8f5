"""How a table's raw rows become blocks: their float type, layout and scaling."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmeans_xp._runtime.arrays import Array, ArrayDevice, HostArray
from kmeans_xp._runtime.plan import Plan


class Logarithms(NamedTuple):
    """Some columns are replaced by sign(x) * log(1 + |x| / unit) before they are standardised."""

    units: HostArray
    """One per column; 0 where it takes no logarithm."""
    means: HostArray
    """Of the columns as they then are."""


def signed_log(device: ArrayDevice, values: Array, units: HostArray) -> Array:
    """Wide `values`, with logarithms as `Logarithms` defines them."""
    xp, divisors = device.xp, device.put(np.where(units > 0, units, 1.0), device.wide)
    logs = xp.copysign(xp.log1p(xp.abs(values) / divisors), values)
    return xp.where(device.put(units > 0), logs, values)


def _undo_signed_log(device: ArrayDevice, values: Array, units: HostArray) -> Array:
    xp, is_logged = device.xp, device.put(units > 0)
    sizes = xp.expm1(xp.where(is_logged, xp.abs(values), 0.0)) * device.put(units, device.wide)
    return xp.where(is_logged, xp.copysign(sizes, values), values)


@dataclass(frozen=True)
class Scaling:
    """Distances are measured on standardised columns, in the widest type."""

    means: HostArray
    """In the table's own units."""
    scales: HostArray
    logs: Logarithms | None = None

    def apply(self, device: ArrayDevice, values: Array) -> Array:
        values, (origin, scales) = device.put(values, device.wide), self._on(device)
        if self.logs is not None:
            values = signed_log(device, values, self.logs.units)
        values = values - origin
        values /= scales  # In place, which spares a third copy in the widest type.
        return values

    def undo(self, device: ArrayDevice, points: Array) -> Array:
        origin, scales = self._on(device)
        values = points * scales + origin
        return values if self.logs is None else _undo_signed_log(device, values, self.logs.units)

    def _on(self, device: ArrayDevice) -> tuple[Array, Array]:
        origin = self.means if self.logs is None else self.logs.means
        return device.put(origin, device.wide), device.put(self.scales, device.wide)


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
    allows_nan: bool = False
    allows_zero_rows: bool = False
    """Whether a row of zeros is let through as blank, in spite of `directions`."""

    def prepare(self, plan: Plan, raw: Array, by_rows: bool = False) -> Array:
        """Convert raw rows. With `by_rows`, lay them out row after row if that is quicker."""
        device = plan.device
        dtype, raw = getattr(plan.xp, self.dtype), device.put(raw)
        if self.scaling is None and device.is_ready(raw, dtype, by_rows):
            return raw
        scaling = self.scaling

        def convert(rows: Array) -> Array:
            return rows if scaling is None else scaling.apply(device, rows)

        return plan.rewrite(raw, dtype, convert)
