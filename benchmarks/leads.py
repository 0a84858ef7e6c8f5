"""Leads over a peer, and the targets for a whole table of them."""

from collections.abc import Callable
from typing import Any

from benchmarks.harness import Targets, geometric_mean, race

MAY_LAG = 0.002


class Leads:
    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self._times: list[tuple[float, float]] = []

    def of(self, ours: Callable[[], Any], theirs: Callable[[], Any]) -> float:
        """The peer's time over ours."""
        seconds = race({"ours": ours, "theirs": theirs}, self._repeats)[0]
        self._times.append((seconds["ours"], seconds["theirs"]))
        return seconds["theirs"] / seconds["ours"]

    def report(self, targets: Targets) -> None:
        ratios = (theirs / ours for ours, theirs in self._times)
        targets.at_least("mean lead", geometric_mean(ratios), 2)
        lag = max(ours - theirs for ours, theirs in self._times)
        targets.at_most("the longest lag in seconds", lag, MAY_LAG)
