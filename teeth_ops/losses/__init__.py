"""The papers' losses."""

from teeth_ops.losses.chamfer import ChamferLoss
from teeth_ops.losses.collision import CollisionLoss
from teeth_ops.losses.masked_wavelet import MaskedWaveletLoss

__all__ = ["ChamferLoss", "CollisionLoss", "MaskedWaveletLoss"]
