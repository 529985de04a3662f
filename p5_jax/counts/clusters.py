"""Clusters of items that are alike in their text and in what they are met with."""

import warnings

import numpy as np
import scipy.sparse as sp

from p5_jax.counts.item_text import ItemWords
from p5_jax.counts.neighbours import Neighbours, heaviest, neighbours_of, text_neighbours
from p5_jax.data.dataset import Dataset

BRANCHES = 32  # items in a cluster, and clusters in a group
_DIMENSIONS = 64
_FITTED_ITEMS = 50_000  # that one decomposition or split learns from


def cluster_items(data: Dataset) -> np.ndarray:
    """Each item's cluster. All but the last are full, and each run of BRANCHES of them is a group."""
    points = _points(data, neighbours_of(data))
    order, pending = np.arange(data.num_items), [(0, data.num_items)]
    while pending:
        start, stop = pending.pop()
        if stop - start > BRANCHES:
            part = order[start:stop]
            ranking, size = _halves(points[part], BRANCHES**2 if len(part) > BRANCHES**2 else BRANCHES)
            order[start:stop] = part[ranking]
            pending += [(start, start + size), (start + size, stop)]
    return (np.argsort(order) // BRANCHES).astype(np.int32)


def join_clusters(data: Dataset, clusters: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Clusters for a newer catalogue, whose items have these places in `clusters`, or -1 if they are new.

    A new item joins the old one whose text is most like its own. With none, or if that cluster has doubled,
    it takes its turn among the clusters.
    """
    joined, new = np.where(places >= 0, clusters[places], -1), np.flatnonzero(places < 0)
    if len(new):
        nearest = heaviest(text_neighbours(data, new).multiply(places >= 0).tocsr(), 1).tocoo()
        sizes = np.bincount(joined[places >= 0], minlength=clusters.max() + 1)
        for item, cluster in zip(new[nearest.row].tolist(), joined[nearest.col].tolist(), strict=True):
            if sizes[cluster] < 2 * BRANCHES:
                joined[item] = cluster
                sizes[cluster] += 1
        joined[joined < 0] = np.resize(np.argsort(sizes, kind="stable"), (joined < 0).sum())
    return joined.astype(np.int32)


def members(clusters: np.ndarray, groups: int) -> np.ndarray:
    """[groups * BRANCHES, the largest cluster's size]: each cluster's items in order, padded with -1."""
    sizes = np.bincount(clusters, minlength=groups * BRANCHES)
    table = np.full((len(sizes), sizes.max()), -1, np.int32)
    table[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(clusters, kind="stable")
    return table


def _points(data: Dataset, neighbours: Neighbours) -> np.ndarray:
    """Items' main components of text and of transitions, blended with their neighbours'."""
    from sklearn.preprocessing import normalize  # slow to import
    from sklearn.utils.extmath import randomized_svd

    itself = 1e-3 * sp.eye_array(data.num_items, dtype=np.float32)
    links = normalize(heaviest(neighbours.transitions, 30) + itself)
    parts = []
    for matrix in (ItemWords(data, min_items=2).rows, links):
        if matrix.nnz:
            axes = randomized_svd(matrix[:_FITTED_ITEMS], _DIMENSIONS, n_iter=3, random_state=0)[2]
            parts.append(normalize(matrix @ axes.T))
    points = np.hstack(parts)
    return normalize(points + normalize(links @ points))


def _halves(points: np.ndarray, unit: int) -> tuple[np.ndarray, int]:
    """An order from one 2-means centre to the other, and the multiple of `unit` to cut it at."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # of points that are all the same
        means = KMeans(2, n_init=1, max_iter=20, random_state=0).fit(points[:_FITTED_ITEMS])
    first, second = means.cluster_centers_
    share = np.clip(np.mean(means.labels_ == 0), 0.25, 0.75)  # which bounds the depth
    size = np.clip(round(share * len(points) / unit), 1, (len(points) - 1) // unit) * unit
    return np.argsort(points @ (second - first), kind="stable"), int(size)
