"""Tooth-Diffusion's way of taking a tooth out of a scan (section 3.3)."""

import numpy as np
from scipy import ndimage

from teeth_ops.anatomy.grid import Box

BALL = np.linalg.norm(np.indices((5, 5, 5)) - 2, axis=0) <= 2
SIGMA = 1.0
# The ball, the blur's reach, and the voxels that it is filled from.
PAD = 8


def _boxes(mask: np.ndarray) -> list[Box]:
    """Padded boxes, none overlapping another, that hold all of a mask. Found by cutting along empty planes."""
    found, todo = [], [tuple(slice(0, side) for side in mask.shape)]
    while todo:
        box = todo.pop()
        for axis in range(3):
            used = np.flatnonzero(mask[box].any(tuple({0, 1, 2} - {axis}))) + box[axis].start
            runs = np.split(used, np.flatnonzero(np.diff(used) > 2 * PAD) + 1) if len(used) else []
            parts = [
                (
                    *box[:axis],
                    slice(max(run[0] - PAD, box[axis].start), min(run[-1] + PAD + 1, box[axis].stop)),
                    *box[axis + 1 :],
                )
                for run in runs
            ]
            if len(parts) != 1:
                todo += parts
                break
            box = parts[0]
        else:
            found.append(box)
    return found


def fill_cavities(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Dilate `mask`, give each voxel in it the value of the nearest one outside by city-block distance, and smooth."""
    filled = image.astype(np.float32)
    for box in _boxes(mask):
        cavity = ndimage.binary_dilation(mask[box], BALL)
        nearest = ndimage.distance_transform_cdt(cavity, "taxicab", return_distances=False, return_indices=True)
        filled[box][cavity] = ndimage.gaussian_filter(filled[box][tuple(nearest)], SIGMA)[cavity]
    return filled
