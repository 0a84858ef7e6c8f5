"""The twins of `list_options` and `cheapest_flow`. The second compiles the definition's loops."""

import math
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from kmeans_xp._kernels.limits import flow, heaps
from kmeans_xp._kernels.limits.options import Options, list_options
from kmeans_xp._kernels.numba.compiler import Builder, compiled, inlined
from kmeans_xp._kernels.numba.twins import or_portable
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.dispatch import Twins
from kmeans_xp._runtime.plan import Plan

_helper: Any
for _helper in (heaps.insert, heaps.remove, heaps.meld, heaps.meld_siblings):
    inlined(_helper)
for _helper in (flow.find_path, flow.take_step, flow.offer_row, flow.renew_step, flow.phantom_cost):
    inlined(_helper)

_KERNELS: dict[Callable[..., int], Builder] = {}


def _run(function: Any, *arguments: Any) -> int:
    """Call a plain function as a kernel, compiled for the types of its first arguments."""
    if function not in _KERNELS:
        kinds = dict(enumerate([*map(numba.typeof, arguments), None]))

        def build() -> Any:
            kernel = FunctionType(function.__code__, function.__globals__)
            kernel.__annotations__ = {str(place): kind for place, kind in kinds.items()}
            return kernel

        _KERNELS.setdefault(function, build)
    kernel: Callable[..., Any] = compiled(_KERNELS[function], np.dtype(np.float64))
    return int(kernel(*arguments))


@overload(flow.relax_from, jit_options={"error_model": "numpy"})  # type: ignore[untyped-decorator]
def _relax_from(network: Any, paths: Any, node: Any, length: Any) -> Callable[..., int]:
    def relax_from(network: Any, paths: Any, node: Any, length: Any) -> int:
        tentative, parents, price = paths.tentative, paths.parents, network.prices[node]
        for other in range(len(tentative)):
            cost = network.steps[node, other] + paths.open_prices[other] - price
            through = (cost if cost > 0 else 0.0) + length
            parents[other] = node if through < tentative[other] else parents[other]
            tentative[other] = through if through < tentative[other] else tentative[other]
        nearest, least = 0, math.inf
        for other in range(len(tentative)):
            if tentative[other] < least:
                nearest, least = other, tentative[other]
        return nearest

    return relax_from


def _list_options(
    plan: Plan,
    distances: HostArray,
    squares: bool,
    weights: HostArray,
    prices: HostArray,
    reach: float,
    floors: HostArray,
) -> tuple[HostArray, Options]:
    labels = np.empty(len(distances), np.int32)
    room = Options(*(np.empty(distances.size + 1, kind) for kind in ("i8", "i4", "f8")))
    arguments = distances, squares, weights, prices, reach, floors
    count = _run(_screen, *arguments, np.empty(len(prices)), labels, room)
    return labels, Options(*(part[:count].copy() for part in room))


def _screen(
    distances: HostArray,
    squares: bool,
    weights: HostArray,
    prices: HostArray,
    reach: float,
    floors: HostArray,
    costs: HostArray,
    labels: HostArray,
    options: Options,
) -> int:
    count, n_clusters = 0, len(prices)
    for row in range(len(labels)):
        label, least, weight = 0, math.inf, weights[row]
        if weight == 0:
            labels[row] = -1
            continue
        for cluster in range(n_clusters):
            distance = distances[row, cluster]
            costs[cluster] = cost = (distance * distance if squares else distance) * weight
            is_less = cost + prices[cluster] < least
            label = cluster if is_less else label
            least = cost + prices[cluster] if is_less else least
        labels[row], own, limit, n_near = label, costs[label], least + reach, 0
        for cluster in range(n_clusters):
            is_near = costs[cluster] + prices[cluster] <= limit
            extra, floor = math.inf if is_near else costs[cluster] - own, floors[label, cluster]
            floors[label, cluster] = extra if extra < floor else floor
            n_near += is_near
        for cluster in range(n_clusters if n_near > 1 else 0):
            options.rows[count], options.clusters[count] = row, cluster
            options.costs[count] = costs[cluster]
            count += costs[cluster] + prices[cluster] <= limit
    return count


def _cheapest_flow(plan: Plan, *arguments: Any) -> flow.Flow:
    return flow.flow_by(partial(_run, flow.send_surplus), *arguments)


TWINS: Twins = {
    list_options: or_portable(list_options, _list_options),
    flow.cheapest_flow: or_portable(flow.cheapest_flow, _cheapest_flow),
}
