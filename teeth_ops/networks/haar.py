"""The orthonormal 3D Haar transform, one level deep."""

import torch
from torch import Tensor

_PAIR = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
_SIGNS = torch.kron(_PAIR, torch.kron(_PAIR, _PAIR))


def _basis(like: Tensor) -> Tensor:
    """(8, 8), and its own inverse: each band's weights on the corners of a 2×2×2 block."""
    return _SIGNS.type_as(like) / 8**0.5


def _mixed(blocks: Tensor) -> Tensor:
    with torch.autocast(blocks.device.type, enabled=False):  # Half precision would show as steps in the intensity.
        return blocks @ _basis(blocks)


def haar(volume: Tensor) -> Tensor:
    """(B, C, X, Y, Z) with even sides → (B, 8C, X/2, Y/2, Z/2). Each channel's low band comes first."""
    b, c, x, y, z = volume.shape
    blocks = volume.reshape(b, c, x // 2, 2, y // 2, 2, z // 2, 2).permute(0, 2, 4, 6, 1, 3, 5, 7).reshape(-1, 8)
    return _mixed(blocks).reshape(b, x // 2, y // 2, z // 2, 8 * c).permute(0, 4, 1, 2, 3)


def inverse_haar(bands: Tensor) -> Tensor:
    """(B, 8C, X, Y, Z) → (B, C, 2X, 2Y, 2Z)."""
    b, c, x, y, z = bands.shape
    blocks = _mixed(bands.permute(0, 2, 3, 4, 1).reshape(-1, 8)).reshape(b, x, y, z, c // 8, 2, 2, 2)
    return blocks.permute(0, 4, 1, 5, 2, 6, 3, 7).reshape(b, c // 8, 2 * x, 2 * y, 2 * z)
