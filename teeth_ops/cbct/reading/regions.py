"""A label map's regions as clouds of points, with the measures that tell a tooth's kind and direction."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.grid import Box, Grid
from teeth_ops.anatomy.whole_teeth import LARGEST_TOOTH, SMALLEST_TOOTH

TOUCHING = np.ones((3, 3, 3), bool)
WIDEST_GAP = 6.0  # mm that a label may skip within one tooth, as it does under a streak
SMALLEST_PIECE = 2.0  # mm³
SLAB = 3.0  # mm; the thickness of the cut that a section is measured in
ENAMEL_SHARE = 15  # percent of a tooth: its brightest voxels
ENAMEL_OFFSET = 4.0  # mm from a whole tooth's centre to that of its enamel


@dataclass(frozen=True, eq=False)
class Region:
    """One label, without the specks of it that lie elsewhere.

    Args:
        points: (N, 3) voxel centres that fill it, in the scan's millimetres.
        values: (N,) the image there.
        volume: In mm³.
        second: The volume of its largest piece that lies elsewhere, in mm³.
        cut: Whether it reaches the side of the volume.
    """

    points: np.ndarray
    values: np.ndarray
    volume: float
    second: float
    cut: bool

    @cached_property
    def centre(self) -> np.ndarray:
        return self.points.mean(0)

    @cached_property
    def level(self) -> float:
        return float(np.median(self.values))

    @cached_property
    def _axes(self) -> np.ndarray:
        """Rows: the principal axes, the longest last."""
        return np.linalg.eigh(np.cov(self.points.T, bias=True))[1].T

    @cached_property
    def length(self) -> float:
        return float(np.ptp(self.points @ self._axes[2]))

    @cached_property
    def section(self) -> float:
        """The area of the widest cut across it, in mm². The cuts are across the axis that gives the least."""
        # Each point counts by its nearness to a slab's middle, or layers of voxels would jump in and out of it.
        window = np.bartlett(2 * 10 + 1)
        heights = self._axes @ self.points.T
        steps = ((heights - heights.min(1, keepdims=True)) * 10 / SLAB).astype(int)
        fullest = min(np.convolve(np.bincount(row), window).max() for row in steps)
        return float(fullest / len(self.points) * self.volume / SLAB)

    @cached_property
    def crownward(self) -> np.ndarray:
        """The direction from a tooth's root to its crown. It is shorter than 1 as far as it is in doubt.

        A crown has the brightest voxels, and most of the bulk. Either sign holds where a root filling or a thick
        root spoils the other.
        """
        enamel = self.points[self.values >= np.percentile(self.values, 100 - ENAMEL_SHARE)]
        heights = (self.points - self.centre) @ self._axes[2]
        skew = np.mean(heights**3) / (heights.std() ** 3 + 1e-9)
        direction = (enamel.mean(0) - self.centre) / ENAMEL_OFFSET - skew * self._axes[2]
        return direction / max(np.linalg.norm(direction), 1)


def thinned(grid: Grid, spacing: float) -> tuple[Box, Grid]:
    """Every so many voxels, at most `spacing` mm apart: the slices that take them, and their grid."""
    steps = np.maximum(np.floor(spacing / grid.spacing + 0.01), 1).astype(int)
    coarse = Grid(grid.affine @ np.diag([*steps, 1]), tuple(-(-np.array(grid.shape) // steps)))
    return tuple(slice(None, None, step) for step in steps), coarse


def whole_piece(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, float]:
    """A mask's largest piece with those that are near it, and the volume in mm³ of the largest one that is not."""
    pieces, count = ndimage.label(mask, TOUCHING)
    if count < 2:
        return mask, 0.0
    volumes = np.bincount(pieces[mask]) * grid.voxel_volume
    main = pieces == volumes.argmax()
    others = [number for number in np.flatnonzero(volumes >= SMALLEST_PIECE) if number != volumes.argmax()]
    if not others:
        return main, 0.0
    gaps = np.array(ndimage.minimum(ndimage.distance_transform_edt(~main, grid.spacing), pieces, others))
    near = gaps <= WIDEST_GAP
    return main | np.isin(pieces, np.compress(near, others)), float(volumes[others][~near].max(initial=0))


def survey(labels: np.ndarray, image: np.ndarray, grid: Grid) -> dict[int, Region]:
    """The region of each of the uint8 `labels` that is more than speckle."""
    regions = {}
    stored = -1 if labels.strides[0] < labels.strides[2] else 1  # Files have x fastest; in another order it crawls.
    for value, box in enumerate(ndimage.find_objects(labels.transpose((0, 1, 2)[::stored])), start=1):
        if box is None:
            continue
        box = box[::stored]
        mask, second = np.ascontiguousarray(labels[box] == value), 0.0
        if np.count_nonzero(mask) * grid.voxel_volume < LARGEST_TOOTH:
            mask, second = whole_piece(mask, grid)
        index = np.argwhere(mask) + [side.start for side in box]
        if (volume := len(index) * grid.voxel_volume) >= SMALLEST_TOOTH:
            cut = index.min() == 0 or any(side.stop == size for side, size in zip(box, grid.shape, strict=True))
            regions[value] = Region(rigid.apply(grid.affine, index), image[box][mask], volume, second, bool(cut))
    return regions


def centres_of(regions: Mapping[int, Region]) -> np.ndarray:
    """(N, 3), in the regions' order."""
    return np.array([region.centre for region in regions.values()]).reshape(-1, 3)
