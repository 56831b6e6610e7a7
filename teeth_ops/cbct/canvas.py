"""A scan that is being edited: windows are read from it and blended back into it, at its own resolution."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from teeth_ops.anatomy import tissues
from teeth_ops.anatomy.grid import Box, Grid, resample
from teeth_ops.anatomy.numbering import is_upper
from teeth_ops.anatomy.tissues import FIRST_TOOTH, Levels
from teeth_ops.cbct.noise import Noise
from teeth_ops.cbct.proposal import Shape
from teeth_ops.cbct.scan import Scan
from teeth_ops.cbct.window import REACH
from teeth_ops.io.label_schemes import MERGED_PULP

# The distances from a tooth, in mm, between which an edit fades out. A removal must also cover the socket's wall.
ADDED_FADE, REMOVED_FADE = (0.6, 1.6), (1.4, REACH)
NOISE_MARGIN = 5.0  # mm around an edit in which noise is measured


def occupied(anatomy: np.ndarray) -> np.ndarray:
    """Where no tooth may be added."""
    return (anatomy >= FIRST_TOOTH) | np.isin(anatomy, tissues.OBSTACLES, kind="table")


class Canvas:
    """A copy of `scan`. `frame` takes its millimetres to the arch frame, which all grids and points here are in."""

    def __init__(self, scan: Scan, frame: np.ndarray, levels: Levels, rng: np.random.Generator | None) -> None:
        """Without `rng`, no noise is added to what is drawn."""
        self.scan = Scan(
            replace(scan.volume, values=scan.image.copy(order="K")), scan.labels.copy(order="K"), scan.scheme
        )
        self.grid, self.levels, self.rng = scan.grid.moved(frame), levels, rng
        self.lowest = scan.image.min()
        self.highest = max(scan.image.max(), levels.unscaled(np.array(1.2)))
        if scan.image.dtype.kind != "f":
            self.highest = min(self.highest, np.iinfo(scan.image.dtype).max)
        self.ids = set(scan.ids())

    def read(self, window: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Scaled intensities and anatomy."""
        box = self.grid.box(window.corners(), 2)
        image = self.levels.scaled(resample(self.scan.image, self.grid, window, 3))
        return image, resample(self.scan.anatomy(box), self.grid.cropped(box), window, 0, 0)

    def _blend(
        self, box: Box, tooth: np.ndarray, kept: np.ndarray, drawn: np.ndarray, fade: tuple[float, float]
    ) -> None:
        distance = ndimage.distance_transform_edt(~tooth, self.grid.spacing)
        share = np.clip((fade[1] - distance) / (fade[1] - fade[0]), 0, 1) * ~kept
        share, image = share * share * (3 - 2 * share), self.scan.image[box]
        new = image + share * (self.levels.unscaled(drawn) - image)
        if self.rng:  # As much noise as the blend has taken away.
            around = self.grid.box(self.grid.cropped(box).corners(), NOISE_MARGIN)
            noise = Noise.of(self.scan.image[around], self.grid.spacing)
            new += np.sqrt(1 - (1 - share) ** 2) * noise.draw(image.shape, self.rng)
        self._write(box, new, share > 0)

    def place(self, shape: Shape) -> tuple[Box, np.ndarray]:
        """A box around a tooth to add, and the voxels in it that the tooth gets."""
        box = self.grid.box(shape.points, REACH + 1)
        free = (shape.mask(self.grid.cropped(box)) > 0.5) & ~occupied(self.scan.anatomy(box))
        pieces = ndimage.label(free, np.ones((3, 3, 3)))[0]
        largest = np.bincount(pieces.ravel(), minlength=2)[1:].argmax() + 1  # A neighbour may cut a bit off.
        return box, pieces == largest

    def add(self, fdi: int, box: Box, tooth: np.ndarray, values: np.ndarray) -> float:
        """Blend in the scaled `values` around a `tooth`, and label it. Returns its volume in mm³."""
        part = self.grid.cropped(box)
        self._blend(box, tooth, occupied(self.scan.anatomy(box)), values, ADDED_FADE)
        scheme, labels = self.scan.scheme, self.scan.labels[box]
        labels[tooth] = scheme.id_of(fdi)
        if self.ids & {*scheme.pulps, MERGED_PULP}:  # This label map has pulps, so the new tooth needs one.
            dark = values < 0.7 * tissues.DENTINE_LEVEL + 0.3 * tissues.SOFT_LEVEL
            pulp = dark & (ndimage.distance_transform_edt(tooth, part.spacing) > 0.9)
            labels[pulp] = MERGED_PULP if MERGED_PULP in self.ids else scheme.pulp_of(fdi)
        return float(tooth.sum() * abs(np.linalg.det(part.affine)))

    def remove(self, fdi: int, window: Grid, drawn: np.ndarray, points: np.ndarray) -> None:
        """Blend in the site `drawn` without the tooth, and take its label away."""
        box = self.grid.box(points, REACH + 1.5)
        anatomy = self.scan.anatomy(box)
        tooth = anatomy == fdi
        values = resample(drawn, window, self.grid.cropped(box), 3)
        self._blend(box, tooth, occupied(anatomy) & ~tooth, values, REMOVED_FADE)
        self.unlabel(fdi, box)

    def replace(self, volume: Grid, drawn: np.ndarray) -> None:
        """Put in all of a volume that was `drawn` anew."""
        box = self.grid.box(volume.corners(), 0)
        values = resample(drawn, volume, self.grid.cropped(box), 1, np.nan)
        self._write(box, self.levels.unscaled(values), np.isfinite(values))

    def _write(self, box: Box, values: np.ndarray, where: np.ndarray) -> None:
        values = values[where] if self.scan.image.dtype.kind == "f" else values[where].round()
        self.scan.image[box][where] = np.clip(values, self.lowest, self.highest)

    def unlabel(self, fdi: int, box: Box) -> None:
        """A root gets its jaw's label where that jaw is labelled around it. The pulp's label goes too."""
        anatomy, labels = self.scan.anatomy(box), self.scan.labels
        tooth, jaw = anatomy == fdi, tissues.MAXILLA if is_upper(fdi) else tissues.MANDIBLE
        bone, rest = (
            ndimage.gaussian_filter(mask.astype(np.float32), 2 / self.grid.spacing)
            for mask in (anatomy == jaw, anatomy < FIRST_TOOTH)
        )
        labels[box][tooth] = np.where(bone > 0.4 * rest, self.scan.scheme.id_of(jaw), 0)[tooth]
        for stray in {self.scan.scheme.id_of(fdi), self.scan.scheme.pulp_of(fdi)} & self.ids - {0}:
            labels[labels == stray] = 0
