"""Choosing the number of clusters, and testing how firm the clusters are."""

from kmeans_xp.selection._choose import MAX_KS, choose_k
from kmeans_xp.selection._stability import stability
from kmeans_xp.selection._sweep import Sweep

__all__ = ["MAX_KS", "Sweep", "choose_k", "stability"]
