"""J++'s clusters of one layer's states: k-means on the leading principal components of the unit vectors.

    u = h / ‖h‖        cluster(h) = the e with the least ‖Bᵀ(u - mean) - c_e‖

That is the e with the greatest a_e·u + b_e, so a router is the rows [a_e, b_e]. Fitting one costs d² operations a state
and one d³ eigendecomposition; routing costs d a state and cluster.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ..axes import Float, Int

_ITERATIONS, _SETTLED = 100, 1e-6


def fit_router(
    states: Float[Tensor, "positions d"], count: int, dimensions: int, seed: int, device: torch.device
) -> Float[Tensor, "clusters d+1"]:
    """Cluster the states, and return the router. They may be gigabytes, so they visit the device in chunks."""

    def units() -> Iterator[Tensor]:
        return (functional.normalize(chunk.to(device).float(), dim=1) for chunk in states.split(8192))

    mean = torch.stack([chunk.sum(0) for chunk in units()]).sum(0) / len(states)
    scatter = torch.zeros(len(mean), len(mean), device=device)
    for chunk in units():
        scatter.addmm_((chunk - mean).T, chunk - mean)
    basis = torch.linalg.eigh(scatter).eigenvectors[:, -dimensions:]
    centroids = k_means(torch.cat([(chunk - mean) @ basis for chunk in units()]).cpu().double(), count, seed).to(basis)
    slopes = centroids @ basis.T
    return torch.column_stack([slopes, -slopes @ mean - centroids.square().sum(1) / 2]).cpu()


def route(router: Float[Tensor, "clusters d+1"], states: Float[Tensor, "positions d"]) -> Int[Tensor, " positions"]:
    """Return each state's cluster."""
    return (functional.normalize(states.float(), dim=1) @ router[:, :-1].T + router[:, -1]).argmax(1)


def k_means(points: Float[Tensor, "points n"], count: int, seed: int) -> Float[Tensor, "clusters n"]:
    """Return the centroids of one run from a k-means++ start.

    An empty cluster starts again at the point farthest from its centroid.
    """
    generator = torch.Generator().manual_seed(seed)
    centroids = points[torch.randint(len(points), (1,), generator=generator)]
    while len(centroids) < count:
        odds = torch.cdist(points, centroids).amin(1).square() + 1e-30  # All points may be centroids already.
        centroids = torch.cat([centroids, points[torch.multinomial(odds, 1, generator=generator)]])
    for _ in range(_ITERATIONS):
        distances, nearest = torch.cdist(points, centroids).min(1)
        sizes = nearest.bincount(minlength=count)
        moved = torch.zeros_like(centroids).index_add_(0, nearest, points) / sizes[:, None]
        moved[sizes == 0] = points[distances.topk(int((sizes == 0).sum())).indices]
        centroids, shift = moved, (moved - centroids).norm(dim=1).max()
        if shift < _SETTLED:
            break
    return centroids
