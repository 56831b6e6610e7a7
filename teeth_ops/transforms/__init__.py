"""MONAI dictionary transforms for dentitions and scans."""

from teeth_ops.transforms.dentitions import ArchFramed, FitTemplatesd, MeasureBited, SeatJawsd
from teeth_ops.transforms.points import FarthestPointsd, NormalizeTeethd, ToToothGridd
from teeth_ops.transforms.scans import (
    CropAroundTeethd,
    RandAddRemoveTeethd,
    RandFlipTeethd,
    ScaleByTissued,
    ScanToTensorsd,
)

__all__ = [
    "ArchFramed",
    "CropAroundTeethd",
    "FarthestPointsd",
    "FitTemplatesd",
    "MeasureBited",
    "NormalizeTeethd",
    "RandAddRemoveTeethd",
    "RandFlipTeethd",
    "ScaleByTissued",
    "ScanToTensorsd",
    "SeatJawsd",
    "ToToothGridd",
]
