"""Pictures of models and sweeps. They need matplotlib: the ``plot`` extra.

Each function draws on `ax`, or on a new figure, and returns what it drew.
"""

from kmeans_xp.plot._clusters import animate, boundaries, clusters, step
from kmeans_xp.plot._scores import centers, silhouette, sweep

__all__ = ["animate", "boundaries", "centers", "clusters", "silhouette", "step", "sweep"]
