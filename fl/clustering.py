"""HDBSCAN, as the defenses that cluster use it."""

import torch
from torch import Tensor


def hdbscan(distances: Tensor, min_cluster_size: int, min_samples: int = 1) -> Tensor:
    """Each client's cluster, or -1 for none. One cluster of all is allowed.

    Clients whose distances are all the same have no structure to find, so none is in a cluster.
    """
    from sklearn.cluster import HDBSCAN  # a second to import, which only these defenses should pay

    distances = ((distances + distances.T) / 2).clamp(min=0).fill_diagonal_(0)
    between = distances[~torch.eye(len(distances), dtype=torch.bool)]
    if len(distances) < max(2, min_samples) or between.max() - between.min() < 1e-9:
        return torch.full((len(distances),), -1)
    clusterer = HDBSCAN(
        max(2, min_cluster_size), min_samples, metric="precomputed", allow_single_cluster=True, copy=True
    )
    return torch.from_numpy(clusterer.fit_predict(distances.numpy())).long()
