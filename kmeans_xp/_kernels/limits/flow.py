"""Moves contested rows between clusters, at the least cost that brings every size within limits.

This is a minimum-cost flow by successive shortest paths (Ahuja, Magnanti and Orlin, "Network
flows", 1993, section 9.7) over the k clusters and a sink, which takes each cluster's *quota* of
rows. A step from cluster a to b moves the row of a that minds it least. The prices are the nodes'
potentials: every row is always at its least cost plus price, so no step costs less than 0.

Rows that were not listed are stood in for by *phantoms*, of which any number may move from a to b
at `floors[a, b]`. No real row is cheaper, so a flow that ends without phantoms is the optimum.

The work is a chain of small dependent steps, so it is written as plain loops, and Numba compiles
this very code.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmeans_xp._kernels.limits.heaps import Heaps, insert, new_heaps, remove
from kmeans_xp._kernels.limits.options import Options
from kmeans_xp._runtime.arrays import HostArray
from kmeans_xp._runtime.dispatch import host_primitive
from kmeans_xp._runtime.plan import Plan

# Python sees Ctrl-C only between rounds, each of which looks at about this many steps at most.
_ROUND_STEPS = 2**28


class Choices(NamedTuple):
    """The options of the contested rows, which are numbered from 0."""

    firsts: HostArray
    """Where each row's options start, and the last one's end."""
    rows: HostArray
    clusters: HostArray
    costs: HostArray
    taken: HostArray
    """The option that each row is at."""


class Network(NamedTuple):
    """The nodes are the clusters, and last the sink."""

    steps: HostArray
    """(nodes, nodes): the cost of the cheapest step, without prices."""
    roots: HostArray
    """(clusters, clusters): the heap of the options that rows of one have in the other."""
    floors: HostArray
    phantoms: HostArray
    """(clusters, clusters): how many have moved from one to the other, net."""
    prices: HostArray
    surplus: HostArray
    quotas: HostArray
    least: int
    most: int


class Paths(NamedTuple):
    """The state of Dijkstra's algorithm."""

    tentative: HostArray
    """The shortest length to each node so far; infinite once the node is settled."""
    open_prices: HostArray
    """The prices; infinite for settled nodes, which keeps them out of reach."""
    settled: HostArray
    """The length to each settled node."""
    parents: HostArray


class Flow(NamedTuple):
    rows: HostArray
    labels: HostArray
    """For those rows."""
    prices: HostArray
    """Positive only for a cluster at its most rows, and negative only for one at its least."""
    n_paths: int
    is_exact: bool
    """If not, phantoms have moved: the labels break the limits, but the prices are better."""


Sender = Callable[[Network, Choices, Heaps, Paths, bool, int], int]


@host_primitive
def cheapest_flow(
    plan: Plan,
    labels: HostArray,
    options: Options,
    floors: HostArray,
    prices: HostArray,
    limits: tuple[int, int],
) -> Flow:
    """Bring the sizes within (least, most), from what `list_options` found at these prices."""
    return flow_by(send_surplus, labels, options, floors, prices, limits)


def flow_by(
    send: Sender,
    labels: HostArray,
    options: Options,
    floors: HostArray,
    prices: HostArray,
    limits: tuple[int, int],
) -> Flow:
    network = _new_network(labels, floors, prices, *limits)
    n_nodes, n_paths = len(network.prices), int(network.surplus.clip(0).sum())
    is_first = np.ones(len(options.rows) + 1, bool)
    is_first[1:-1] = options.rows[1:] != options.rows[:-1]
    firsts, taken = (
        np.flatnonzero(is_first),
        np.flatnonzero(options.clusters == labels[options.rows]),
    )
    choices = Choices(firsts, is_first[:-1].cumsum() - 1, options.clusters, options.costs, taken)
    heaps = new_heaps(len(options.rows))
    paths = Paths(*(np.empty(n_nodes, kind) for kind in ("f8", "f8", "f8", "i8")))
    per_round = max(1, _ROUND_STEPS // n_nodes**2)
    n_left, is_new = n_paths, True
    while n_left:
        n_left, is_new = n_left - send(network, choices, heaps, paths, is_new, per_round), False
    # Rounding must not leave a price on the wrong side of 0, where it would set the next quota.
    prices = network.prices[:-1] - network.prices[-1]
    prices = np.where(network.quotas < network.most, np.minimum(prices, 0), prices)
    prices = np.where(network.quotas > network.least, np.maximum(prices, 0), prices)
    is_exact = not network.phantoms.any()
    return Flow(options.rows[taken], options.clusters[taken], prices, n_paths, is_exact)


def quotas_at(prices: HostArray, sizes: HostArray, least: int, most: int) -> HostArray:
    """The sizes that the clusters would need for these prices to be the right ones."""
    return np.where(prices > 0, most, np.where(prices < 0, least, sizes.clip(least, most)))


def _new_network(
    labels: HostArray, floors: HostArray, prices: HostArray, least: int, most: int
) -> Network:
    n_clusters = len(prices)
    sizes = np.bincount(labels + 1, minlength=n_clusters + 1)[1:]
    quotas = quotas_at(prices, sizes, least, most)
    steps = np.full((n_clusters + 1, n_clusters + 1), np.inf)
    steps[:-1, :-1] = floors
    steps[:-1, -1][quotas < most] = steps[-1, :-1][quotas > least] = 0
    roots, phantoms = np.full(floors.shape, -1, np.int32), np.zeros(floors.shape, np.int32)
    surplus = np.append(sizes - quotas, quotas.sum() - sizes.sum())
    prices = np.append(prices, 0.0)
    return Network(steps, roots, floors, phantoms, prices, surplus, quotas, least, most)


def send_surplus(
    network: Network, choices: Choices, heaps: Heaps, paths: Paths, is_new: bool, most_paths: int
) -> int:
    """Send rows along up to `most_paths` shortest paths, and return how many were sent."""
    if is_new:
        for row in range(len(choices.taken)):
            offer_row(network, choices, heaps, row)
    surplus, n_sent, source = network.surplus, 0, 0
    for _ in range(most_paths):
        # The largest surplus goes first, so that prices rise together and overshoot little.
        for node in range(len(surplus)):
            if surplus[node] > surplus[source]:
                source = node
        if surplus[source] <= 0:
            break
        target, is_shortest = find_path(network, paths, source), True
        # Copies of a row, and phantoms, leave the path as short as it was.
        while is_shortest and surplus[source] > 0 and surplus[target] < 0:
            node = target
            while node != source:
                parent = paths.parents[node]
                cost = network.steps[parent, node]
                take_step(network, choices, heaps, parent, node)
                is_shortest, node = is_shortest and network.steps[parent, node] == cost, parent
            surplus[source] -= 1
            surplus[target] += 1
            n_sent += 1
    return n_sent


def find_path(network: Network, paths: Paths, source: int) -> int:
    """The nearest node that lacks rows. Prices rise until the path to it costs nothing."""
    prices = network.prices
    for node in range(len(prices)):
        paths.tentative[node] = paths.settled[node] = math.inf
        paths.open_prices[node] = prices[node]
    node, length = source, 0.0
    while network.surplus[node] >= 0:
        paths.tentative[node] = paths.open_prices[node] = math.inf
        paths.settled[node] = length
        node = relax_from(network, paths, node, length)
        length = paths.tentative[node]
    for other in range(len(prices)):
        if paths.settled[other] < length:
            prices[other] += length - paths.settled[other]
    return node


def relax_from(network: Network, paths: Paths, node: int, length: float) -> int:
    """Try the steps from a newly settled node, and return the nearest node that is not settled."""
    costs = network.steps[node] + paths.open_prices - network.prices[node]
    lengths = np.maximum(costs, 0) + length
    paths.parents[lengths < paths.tentative] = node
    return int(np.minimum(paths.tentative, lengths, out=paths.tentative).argmin())


def take_step(network: Network, choices: Choices, heaps: Heaps, start: int, end: int) -> None:
    sink = len(network.quotas)
    if start == sink or end == sink:
        cluster = start + end - sink
        network.quotas[cluster] += 1 if end == sink else -1
        network.steps[cluster, sink] = 0.0 if network.quotas[cluster] < network.most else math.inf
        network.steps[sink, cluster] = 0.0 if network.quotas[cluster] > network.least else math.inf
        return
    option = network.roots[start, end]
    if option < 0 or heaps.keys[option] > phantom_cost(network, start, end):
        network.phantoms[start, end] += 1
        network.phantoms[end, start] -= 1
        renew_step(network, heaps, start, end)
        renew_step(network, heaps, end, start)
        return
    row = choices.rows[option]
    for each in range(choices.firsts[row], choices.firsts[row + 1]):
        other = choices.clusters[each]
        if other != start:
            network.roots[start, other] = remove(heaps, network.roots[start, other], each)
            renew_step(network, heaps, start, other)
    choices.taken[row] = option
    offer_row(network, choices, heaps, row)


def offer_row(network: Network, choices: Choices, heaps: Heaps, row: int) -> None:
    """Enter a row's other options in the heaps of the cluster that it is in."""
    taken = choices.taken[row]
    own = choices.clusters[taken]
    for option in range(choices.firsts[row], choices.firsts[row + 1]):
        if option != taken:
            other, extra = choices.clusters[option], choices.costs[option] - choices.costs[taken]
            network.roots[own, other] = insert(heaps, network.roots[own, other], option, extra)
            if extra < network.steps[own, other]:
                network.steps[own, other] = extra


def renew_step(network: Network, heaps: Heaps, start: int, end: int) -> None:
    root, cost = network.roots[start, end], phantom_cost(network, start, end)
    network.steps[start, end] = heaps.keys[root] if root >= 0 and heaps.keys[root] < cost else cost


def phantom_cost(network: Network, start: int, end: int) -> float:
    """Sending one back, where some have come the other way, refunds its cost."""
    if network.phantoms[start, end] < 0:
        return float(-network.floors[end, start])
    return float(network.floors[start, end])
