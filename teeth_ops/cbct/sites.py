"""Where a scan's missing teeth would stand."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.crowns import crowns_of
from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.anatomy.frame import arch_frame
from teeth_ops.anatomy.grid import Box, Grid, resample
from teeth_ops.anatomy.numbering import is_upper, position, twin
from teeth_ops.anatomy.tissues import MANDIBLE, MAXILLA, Levels
from teeth_ops.cbct.painter import Painter, donors
from teeth_ops.cbct.phantom.bank import DentitionBank
from teeth_ops.cbct.phantom.head import crown_tables, grow_teeth
from teeth_ops.cbct.phantom.teeth import WholeTooth
from teeth_ops.cbct.proposal import Shape, carry, toward, varied
from teeth_ops.cbct.ridge import onto_ridge
from teeth_ops.cbct.scan import MIRROR, Scan
from teeth_ops.cbct.window import softened
from teeth_ops.errors import InputError


def tooth_shape(tooth: WholeTooth, source: str = "template") -> Shape:
    return Shape(
        tooth.points(), lambda grid: np.clip(0.5 - tooth.distances(grid)[0] / grid.spacing.mean(), 0, 1), source
    )


def mask_shape(mask: np.ndarray, grid: Grid, source: str) -> Shape:
    ends = [(side.start, side.stop) for side in ndimage.find_objects(mask.view(np.uint8))[0]]
    box = grid.box(rigid.apply(grid.affine, np.transpose(ends)), 1.5)
    part, grid = mask[box], grid.cropped(box)
    points = rigid.apply(grid.affine, np.argwhere(part))
    soft = softened(part, 0.4)
    return Shape(points[:: max(len(points) // 5000, 1)], lambda target: resample(soft, grid, target, 1, 0), source)


class Sites:
    """Proposes teeth for one scan, in its arch `frame`.

    A `dentition` supplies the crowns. It is laid over the scan's teeth; if there are none, it must be in the scan's
    coordinates.
    """

    def __init__(self, scan: Scan, bank: DentitionBank, seed: int, dentition: Dentition | None = None) -> None:
        self.scan, self.bank, self.seed = scan, bank, seed
        self.crowns = dentition and crowns_of(dentition)
        self.frame = scan.frame if scan.teeth else arch_frame(self.crowns) if self.crowns else np.eye(4)
        self.own = {fdi: rigid.apply(self.frame, points) for fdi, points in scan.teeth.items()}
        self._ridges: dict[bool, dict[int, Shape]] = {}

    @cached_property
    def templates(self) -> dict[int, Shape]:
        crowns = crown_tables(self.crowns.moved(arch_frame(self.crowns))) if self.crowns else self.bank.average
        teeth = grow_teeth(crowns, np.random.default_rng(self.seed), spread=0.25)
        return {fdi: tooth_shape(tooth, "dentition" if self.crowns else "template") for fdi, tooth in teeth.items()}

    def _solid(self, fdi: int) -> tuple[Box, np.ndarray, Grid]:
        box = self.scan.grid.box(self.scan.teeth[fdi], 2)
        # A label may leave the pulp out, and the network would draw such a hole as air.
        around = ndimage.label(np.pad(self.scan.anatomy(box) != fdi, 1, constant_values=True))[0]
        return box, around[1:-1, 1:-1, 1:-1] != around[0, 0, 0], self.scan.grid.cropped(box).moved(self.frame)

    def labelled(self, fdi: int) -> Shape:
        """A tooth of the scan."""
        return mask_shape(*self._solid(fdi)[1:], "twin")

    def painter(self, fdi: int, levels: Levels) -> Painter:
        """From the scan's most like tooth that is sound, and whole in the field of view."""
        for donor in donors(fdi, self.own):
            box, solid, grid = self._solid(donor)
            whole = solid[1:-1, 1:-1, 1:-1].sum() > 0.995 * solid.sum()
            if whole and (painter := Painter.of(levels.scaled(self.scan.image[box]), solid, grid, donor)):
                return painter
        return Painter.flat()

    def propose(self, fdi: int) -> Shape:
        mirrored = {twin(other): rigid.apply(MIRROR, points) for other, points in self.own.items()}
        # A mirror image is the best guess, if enough teeth stand on both sides to say where the mirror is.
        if (
            not self.crowns
            and fdi in mirrored
            and sum(is_upper(other) == is_upper(fdi) and other in mirrored for other in self.own) >= 2
        ):
            shape = self.labelled(twin(fdi)).moved(carry(mirrored, self.own, fdi, scaled=False) @ MIRROR)
            # Part of how a twin stands is its own accident. At the end of the arch, a template knows still less.
            shape = toward(shape, self._from_template(fdi), fdi, 0.35 if position(fdi) < 7 else 0.12)
        else:
            shape = self._from_template(fdi)
        return varied(shape, fdi, np.random.default_rng([self.seed, fdi]))

    def _from_template(self, fdi: int) -> Shape:
        if fdi not in self.templates:
            raise InputError(f"add: the dentition has no tooth {fdi}")
        clouds, upper = {other: shape.points for other, shape in self.templates.items()}, is_upper(fdi)
        if any(is_upper(other) == upper for other in self.own) or self.crowns:
            return self.templates[fdi].moved(carry(clouds, self.own, fdi, scaled=not self.crowns))
        if upper not in self._ridges:  # A toothless jaw: opposite the other jaw's teeth, and on its own ridge.
            opposite = carry(clouds, self.own, 11 if upper else 41, scaled=False)
            bone = self.scan.parts.get(MAXILLA if upper else MANDIBLE)
            if bone is None and not self.own:
                raise InputError(
                    f"add: a toothless scan needs a label on the jaw of tooth {fdi}, or --dentition, to place it"
                )
            jaw = {other: shape.moved(opposite) for other, shape in self.templates.items() if is_upper(other) == upper}
            self._ridges[upper] = jaw if bone is None else onto_ridge(jaw, rigid.apply(self.frame, bone), not self.own)
        return self._ridges[upper][fdi]
