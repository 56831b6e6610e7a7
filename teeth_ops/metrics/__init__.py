"""Scores for generated dentitions, predicted arrangements and edited scans, as MONAI metrics."""

from teeth_ops.metrics.arrangement import ADDMetric, CSAMetric, PAADDMetric, RotationErrorMetric
from teeth_ops.metrics.fid import MedicalNetFID, ThreePlaneFID
from teeth_ops.metrics.images import MaskedPSNRMetric, MaskedSSIMMetric
from teeth_ops.metrics.set_distances import tooth_clouds
from teeth_ops.metrics.sets import CoverageMetric, MinimumMatchingMetric, OneNNAMetric, UniquenessMetric

__all__ = [
    "ADDMetric",
    "CSAMetric",
    "CoverageMetric",
    "MaskedPSNRMetric",
    "MaskedSSIMMetric",
    "MedicalNetFID",
    "MinimumMatchingMetric",
    "OneNNAMetric",
    "PAADDMetric",
    "RotationErrorMetric",
    "ThreePlaneFID",
    "UniquenessMetric",
    "tooth_clouds",
]
