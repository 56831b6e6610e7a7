"""Scores of an edited scan inside a mask. Over a whole window they would mostly score what was not edited."""

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from monai.metrics.utils import do_metric_reduction
from scipy import ndimage
from torch import Tensor

WINDOW = 7  # voxels


def psnr(image: np.ndarray, true: np.ndarray, mask: np.ndarray, span: float = 2.0) -> float:
    """In dB, for intensities whose range is `span`."""
    return float(10 * np.log10(span**2 / max(np.mean((image - true)[mask].astype(float) ** 2), 1e-12 * span**2)))


def ssim(image: np.ndarray, true: np.ndarray, mask: np.ndarray, span: float = 2.0) -> float:
    """The mean over the mask of the 3D structural similarity in uniform windows (Wang et al., 2004)."""
    a, b = image.astype(float), true.astype(float)
    mean_a, mean_b, squares, product = (
        ndimage.uniform_filter(values, WINDOW)[mask] for values in (a, b, a * a + b * b, a * b)
    )
    unbiased, means = WINDOW**3 / (WINDOW**3 - 1), mean_a**2 + mean_b**2
    dim, flat = (0.01 * span) ** 2, (0.03 * span) ** 2
    structure = (2 * unbiased * (product - mean_a * mean_b) + flat) / (unbiased * (squares - means) + flat)
    return float(np.mean((2 * mean_a * mean_b + dim) / (means + dim) * structure))


def dice(a: np.ndarray, b: np.ndarray) -> float:
    return float(2 * np.count_nonzero(a & b) / (np.count_nonzero(a) + np.count_nonzero(b)))


class MaskedMetric(CumulativeIterationMetric):
    """Call it with each (B, 1, X, Y, Z) batch, as `metric(image, true, mask=mask)`, and then `aggregate`."""

    def __init__(self, span: float = 2.0) -> None:
        super().__init__()
        self.span = span

    def _compute_tensor(self, y_pred: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        cases = zip(*(value[:, 0].numpy(force=True) for value in (y_pred, y, mask.bool())), strict=True)
        return torch.tensor([[self._score(*case)] for case in cases])

    def _score(self, image: np.ndarray, true: np.ndarray, mask: np.ndarray) -> float:
        raise NotImplementedError

    def aggregate(self, reduction: str = "mean") -> Tensor:
        return do_metric_reduction(self.get_buffer(), reduction)[0]


class MaskedPSNRMetric(MaskedMetric):
    def _score(self, image: np.ndarray, true: np.ndarray, mask: np.ndarray) -> float:
        return psnr(image, true, mask, self.span)


class MaskedSSIMMetric(MaskedMetric):
    def _score(self, image: np.ndarray, true: np.ndarray, mask: np.ndarray) -> float:
        return ssim(image, true, mask, self.span)
