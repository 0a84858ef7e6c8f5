"""A pytest plugin that points scikit-learn's own `test_k_means.py` at our classes."""

import pytest
import sklearn.cluster

import kmeans_xp

sklearn.cluster.KMeans = kmeans_xp.KMeans
sklearn.cluster.MiniBatchKMeans = kmeans_xp.MiniBatchKMeans
sklearn.cluster.kmeans_plusplus = kmeans_xp.kmeans_plusplus
