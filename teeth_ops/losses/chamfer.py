"""The Chamfer distance (TeethGenerator, equations 3 and 4)."""

import numba
import numpy as np
import torch
from torch import Tensor, nn


@numba.njit(cache=True, fastmath=True)
def _nearest(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(B, 3, N) and (B, 3, M) → (B, N). The inner loop runs over `a`, so that it vectorises."""
    found = np.zeros((len(a), a.shape[2]), np.int32)
    best = np.empty(a.shape[2], np.float32)
    for cloud in range(len(a)):
        x, y, z, index = a[cloud, 0], a[cloud, 1], a[cloud, 2], found[cloud]
        best[:] = 1e30
        for j in range(b.shape[2]):
            bx, by, bz = b[cloud, 0, j], b[cloud, 1, j], b[cloud, 2, j]
            for i in range(len(x)):
                distance = (x[i] - bx) * (x[i] - bx) + (y[i] - by) * (y[i] - by) + (z[i] - bz) * (z[i] - bz)
                index[i] = np.int32(j) if distance < best[i] else index[i]
                best[i] = min(distance, best[i])
    return found


@torch.no_grad()
def nearest(a: Tensor, b: Tensor) -> Tensor:
    """For each of the (B, N, 3) points `a`, the index of its nearest among (B, M, 3) `b`, repeated to (B, N, 3)."""
    if a.device.type == "cpu":
        index = torch.from_numpy(
            _nearest(*(points.detach().float().mT.contiguous().numpy() for points in (a, b)))
        ).long()
    else:
        index = torch.cdist(a.float(), b.float(), compute_mode="donot_use_mm_for_euclid_dist").argmin(2)
    return index[..., None].expand(-1, -1, 3)


def chamfer(a: Tensor, b: Tensor) -> Tensor:
    """(B, N, 3) and (B, M, 3) → (B,) sums of the two mean squared nearest-point distances."""
    there, back = (3 * (p - q.gather(1, nearest(p, q))).square().mean((1, 2)) for p, q in ((a, b), (b, a)))
    return there + back


class ChamferLoss(nn.Module):
    """The mean Chamfer distance of the teeth that are present."""

    def forward(self, predicted: Tensor, target: Tensor, mask: Tensor) -> Tensor:
        """(B, 32, N, 3) points and a (B, 32) mask."""
        return chamfer(predicted[mask], target[mask]).mean()
