"""A scan with its labels, and where its teeth are."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.frame import fit_frame, reference
from teeth_ops.anatomy.grid import Box, Grid, resample
from teeth_ops.anatomy.numbering import is_upper, occlusal_sign
from teeth_ops.anatomy.tissues import FIRST_TOOTH, Levels
from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike, existing
from teeth_ops.io.label_schemes import LARGEST_TOOTH, MAX_ID, MERGED_PULP, LabelScheme, find_scheme, recorded_scheme
from teeth_ops.io.segmentations import is_segmentation, read_segmentation
from teeth_ops.io.volumes import Volume, read_volume, write_volume

SURVEY = 0.6  # mm between the voxels that are looked at to find the teeth
GLANCE = 1.0  # and to tell how they are numbered
SMALLEST_TOOTH = 25.0  # mm³; less is speckle
MIRROR = np.diag([-1.0, 1, 1, 1])


def _thinned(grid: Grid, spacing: float) -> tuple[Box, Grid]:
    """The voxels of a survey."""
    steps = np.maximum(np.floor(spacing / grid.spacing + 0.01), 1).astype(int)
    thinned = Grid(grid.affine @ np.diag([*steps, 1]), tuple(-(-np.array(grid.shape) // steps)))
    return tuple(slice(None, None, step) for step in steps), thinned


def _survey(labels: np.ndarray, grid: Grid) -> tuple[dict[int, np.ndarray], float]:
    """Points that fill each label's main piece, and the volume that each point stands for."""
    affine = grid.affine
    volume, points = abs(np.linalg.det(affine)), {}
    stored = -1 if labels.strides[0] < labels.strides[2] else 1  # Files have x fastest; in another order it crawls.
    for value, box in enumerate(ndimage.find_objects(labels.transpose((0, 1, 2)[::stored])), start=1):
        if box is not None:
            box = box[::stored]
            mask = np.ascontiguousarray(labels[box] == value)
            if np.count_nonzero(mask) * volume < LARGEST_TOOTH:
                pieces = ndimage.label(mask, np.ones((3, 3, 3)))[0]
                mask = pieces == np.bincount(pieces[mask]).argmax()
            if np.count_nonzero(mask) * volume >= SMALLEST_TOOTH:
                points[value] = rigid.apply(affine, np.argwhere(mask) + [side.start for side in box])
    return points, volume


@dataclass(frozen=True)
class Scan:
    """`labels` are on the image's grid, in their own `scheme` and data type."""

    volume: Volume
    labels: np.ndarray
    scheme: LabelScheme

    @property
    def image(self) -> np.ndarray:
        return self.volume.values

    @property
    def grid(self) -> Grid:
        return self.volume.grid

    def anatomy(self, box: Box = (slice(None),) * 3) -> np.ndarray:
        """The labels as FDI numbers and `tissues` values. A pulp counts as its tooth."""
        ids = self.labels[box].astype(np.uint8, copy=False)
        values, pulp = self.scheme.table[ids], ids == MERGED_PULP
        if pulp.any():
            around = ndimage.find_objects(pulp.view(np.uint8))[0]
            around = tuple(slice(max(side.start - 2, 0), side.stop + 2) for side in around)
            nearest = ndimage.distance_transform_cdt(
                values[around] < FIRST_TOOTH, return_distances=False, return_indices=True
            )
            values[around][pulp[around]] = values[around][tuple(nearest[:, pulp[around]])]
        return values

    def ids(self) -> list[int]:
        """The label values that occur."""
        pieces = np.array_split(self.labels.ravel("K"), self.labels.size // 2**20 + 1)  # that stay in the cache
        starts = [np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]) for flat in pieces]
        return np.setdiff1d(np.concatenate(starts), 0).astype(int).tolist()

    @cached_property
    def parts(self) -> dict[int, np.ndarray]:
        """(N, 3) points in the scan's millimetres that fill each tooth and tissue."""
        steps, grid = _thinned(self.grid, SURVEY)
        return _survey(self.anatomy(steps), grid)[0]

    @property
    def teeth(self) -> dict[int, np.ndarray]:
        return {value: points for value, points in self.parts.items() if value >= FIRST_TOOTH}

    @cached_property
    def frame(self) -> np.ndarray:
        """From the scan's millimetres to the arch frame, by the teeth. It mirrors if the header is wrong that way."""
        numbers, centres = list(self.teeth), np.array([points.mean(0) for points in self.teeth.values()])
        # A whole tooth's centre lies deeper in its jaw than its crown's does.
        target = reference(numbers) - np.array([(0, 0, 5.5 * occlusal_sign(fdi)) for fdi in numbers]).reshape(-1, 3)
        try:
            fit_frame(numbers, centres)
        except InputError:
            if not numbers:
                raise InputError("expected at least one labelled tooth, found none") from None
            return rigid.translation(target.mean(0) - centres.mean(0))  # Too few to show the arch: trust the header.
        fits = [rigid.fit_rigid(rigid.apply(flip, centres), target) @ flip for flip in (np.eye(4), MIRROR)]
        plain, mirrored = (np.linalg.norm(rigid.apply(fit, centres) - target, axis=1).mean() for fit in fits)
        both_jaws = len({is_upper(fdi) for fdi in numbers}) == 2
        return fits[bool(mirrored < 0.6 * plain) if both_jaws else self._roots_point_the_wrong_way(fits[0])]

    def _roots_point_the_wrong_way(self, frame: np.ndarray) -> bool:
        """A flat arch fits as well mirrored, but a tooth's bulk is at its crown's end."""
        heights = [rigid.apply(frame, points)[:, 2] * occlusal_sign(fdi) for fdi, points in self.teeth.items()]
        return bool(np.mean([height.mean() - (height.min() + height.max()) / 2 for height in heights]) < -0.3)

    def patient_grid(self) -> Grid:
        """The grid, turned by right angles or mirrored where the teeth show the header to be wrong."""
        turn = np.eye(4)
        rows, columns = linear_sum_assignment(-np.abs(self.frame[:3, :3]))
        turn[:3, :3] = 0
        turn[rows, columns] = np.sign(self.frame[rows, columns])
        return self.grid.moved(turn)

    @cached_property
    def levels(self) -> Levels:
        points = np.concatenate(list((self.teeth or self.parts).values()))
        box = tuple(
            slice(side.start, side.stop, max(int(SURVEY / step), 1))
            for side, step in zip(self.grid.box(points, 6), self.grid.spacing, strict=True)
        )
        levels = Levels.of(self.image[box], self.anatomy(box))
        if levels.gain <= 0:
            raise InputError("expected the teeth to be brighter than what is around them; do the headers disagree?")
        return levels


def read_labels(path: PathLike, grid: Grid, label_scheme: str | None = None) -> np.ndarray:
    """A label map on `grid`, in its own data type."""
    volume = read_segmentation(existing(path), label_scheme) if is_segmentation(path) else read_volume(path)
    ids = (
        volume.values if (volume.slope, volume.intercept) == (1, 0) else volume.values * volume.slope + volume.intercept
    )
    if ids.dtype.kind == "f":
        if np.abs(ids - ids.round()).max() > 0.01:
            raise InputError(f"{path}: expected whole numbers as labels, found fractions")
        ids = ids.round()
    if ids.min() < 0 or ids.max() > MAX_ID:
        raise InputError(f"{path}: expected labels from 0 to {MAX_ID}, found {ids.min():g} to {ids.max():g}")
    if volume.grid.shape == grid.shape and np.allclose(volume.grid.corners(), grid.corners(), atol=0.05):
        return ids
    index = np.argwhere(ids[::2, ::2, ::2]) * 2
    if len(index) and grid.holds(rigid.apply(volume.grid.affine, index)).mean() < 0.8:
        raise InputError(
            f"{path}: expected labels that lie in the image, found them outside it; their headers disagree"
        )
    return resample(ids, volume.grid, grid, 0, 0)


def read_scan(image: PathLike, labels: PathLike, label_scheme: str | None = None) -> Scan:
    volume = read_volume(image)
    ids = read_labels(labels, volume.grid, label_scheme)
    scheme = "fdi" if is_segmentation(labels) else label_scheme or recorded_scheme(Path(labels))
    scan = as_scan(volume, ids, scheme, str(labels))
    if scan.teeth and not _lie_on_teeth(scan):
        raise InputError(f"{labels}: expected labels on the teeth of {image}, found them beside; the headers disagree")
    return scan


def _lie_on_teeth(scan: Scan) -> bool:
    """Pulp and loose outlines darken a part of what is labelled as tooth, but never a third of it."""
    index = scan.grid.indices(np.concatenate(list(scan.teeth.values()))).round().astype(int)
    low, high = np.percentile(scan.image[tuple(index.T)], (33, 67)) - scan.levels.soft
    return bool(low > 0.3 * high)


def as_scan(volume: Volume, ids: np.ndarray, label_scheme: str | None, source: str) -> Scan:
    steps, grid = _thinned(volume.grid, GLANCE)
    points, each = _survey(ids[steps].astype(np.uint8, copy=False), grid)
    if not points:
        raise InputError(f"{source}: expected one label a tooth, found no labels; docs/data.md says how to get them")
    centres, volumes = (
        {key: cloud.mean(0) for key, cloud in points.items()},
        {key: len(cloud) * each for key, cloud in points.items()},
    )
    return Scan(volume, ids, find_scheme(label_scheme, centres, volumes, source))


def write_scan(image: Path, labels: Path, scan: Scan, synthetic: bool = True) -> None:
    write_volume(image, scan.volume, synthetic)
    write_volume(labels, Volume(scan.labels, scan.grid), synthetic)
