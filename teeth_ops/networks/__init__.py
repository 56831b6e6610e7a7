"""The networks. Each keeps its constructor's arguments in `sizes`, so that a model folder can rebuild it."""

from teeth_ops.networks.autoencoder import ToothAutoencoder
from teeth_ops.networks.case_sampler import CaseSampler
from teeth_ops.networks.latent_denoiser import LatentDenoiser
from teeth_ops.networks.scheduler import StridedScheduler
from teeth_ops.networks.style_transformer import StyleTransformer
from teeth_ops.networks.templates import Templates
from teeth_ops.networks.wavelet_unet import WaveletUNet

__all__ = [
    "CaseSampler",
    "LatentDenoiser",
    "StridedScheduler",
    "StyleTransformer",
    "Templates",
    "ToothAutoencoder",
    "WaveletUNet",
]
