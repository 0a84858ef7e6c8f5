"""Choosing the number of clusters."""

from kmeans_xp.selection._choose import choose_k
from kmeans_xp.selection._sweep import Sweep

__all__ = ["Sweep", "choose_k"]
