"""Cuts the crowns from teeth that come with their roots."""

from dataclasses import replace

import numpy as np

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.anatomy.frame import arch_frame
from teeth_ops.anatomy.numbering import occlusal_sign, position

TALLEST_CROWN = 14.5  # mm
LONGEST_FRONT_CROWN = 18.5  # mm in any direction
#: How much of a tooth an intraoral scan shows, from central incisor to third molar, in mm.
CROWN_HEIGHTS = (9.0, 8.5, 9.0, 7.5, 6.5, 6.5, 6.0, 6.0)


def _heights(vertices: np.ndarray, fdi: int) -> np.ndarray:
    """Toward the other jaw, for vertices in the arch frame. A front tooth that leans far is measured along itself."""
    heights = vertices[:, 2] * occlusal_sign(fdi)
    if position(fdi) > 3 or np.ptp(heights) > TALLEST_CROWN:
        return heights
    offsets = vertices - vertices.mean(0)
    axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    along = offsets @ axis * np.sign(axis[2]) * occlusal_sign(fdi)
    return along if np.ptp(along) > LONGEST_FRONT_CROWN else heights


def crowns_of(dentition: Dentition) -> Dentition:
    """The same teeth in the same place, with any root cut off."""
    teeth = dict(dentition.teeth)
    for jaw in (dentition.jaw(True), dentition.jaw(False)):
        if not jaw.teeth:
            continue
        frame = arch_frame(jaw)
        for fdi, tooth in jaw.teeth.items():
            height = _heights(rigid.apply(frame, tooth.vertices), fdi)
            if np.ptp(height) > TALLEST_CROWN:
                neck = height.max() - CROWN_HEIGHTS[position(fdi) - 1]
                teeth[fdi] = tooth.part(height[tooth.faces].mean(1) > neck)
    return replace(dentition, teeth=teeth)


def has_roots(dentition: Dentition, crowns: Dentition) -> bool:
    """Whether `crowns_of` cut anything off `dentition` to give these `crowns`."""
    return any(crowns[fdi] is not dentition[fdi] for fdi in dentition.numbers)
