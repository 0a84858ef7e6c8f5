"""k-means with limits on the clusters' sizes.

Bradley, Bennett and Demiriz, "Constrained k-means clustering", 2000.
"""
