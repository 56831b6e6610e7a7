"""Tooth-Diffusion's loss (equations 1 and 2)."""

from monai.networks.layers import GaussianFilter
from torch import Tensor, nn
from torch.nn import functional as F

from teeth_ops.networks.haar import inverse_haar


class MaskedWaveletLoss(nn.Module):
    """The squared error of the wavelet bands, plus `weight` times that of the image under a blurred tooth mask."""

    def __init__(self, weight: float = 10.0, sigma: float = 2.0) -> None:
        """`sigma` is the mask's blur, in voxels at half resolution."""
        super().__init__()
        self.weight, self.blur = weight, GaussianFilter(3, sigma)

    def forward(self, predicted: Tensor, target: Tensor, teeth: Tensor) -> Tensor:
        """(B, 8, X, Y, Z) Haar bands, and the (B, 1, 2X, 2Y, 2Z) mask of the teeth."""
        error = predicted - target
        soft = F.interpolate(self.blur(F.avg_pool3d(teeth, 2)), scale_factor=2)
        return error.square().mean() + self.weight * (soft * inverse_haar(error)).square().mean()
