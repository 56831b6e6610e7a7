"""All that belongs to a tooth in the image, which can be more than its label covers."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.grid import Box, Grid
from teeth_ops.anatomy.labels import BRIDGE, CROWN, IMPLANT, Kind, is_kind, values_of
from teeth_ops.anatomy.numbering import is_upper, successor
from teeth_ops.anatomy.tissues import Levels
from teeth_ops.cbct.reading.regions import TOUCHING, WIDEST_GAP, Region, whole_piece
from teeth_ops.cbct.scan import Scan

MARGIN = 7.0  # mm around a label; it holds a crown, and the reach of an edit
# On the scale from 0 for soft tissue to 1 for dentine.
HARD = 0.6  # Anything brighter is tooth or bone.
ENAMEL = 1.45  # and anything brighter than this is enamel or a restoration
METAL = 2.5

RAY = np.arange(0, 10, 0.1)  # mm from a crown's axis
BLUR = 0.3  # mm by which enamel shines beyond an exact label
LEAST_SLACK, MOST_SLACK = 0.25, 2.0  # mm
CARRIED = 12.0  # mm² over which a crown or a bridge meets a tooth that carries it; neighbours only touch it
CEMENT = 0.5  # mm between a crown's label and its tooth's
THICKEST_CAP, THICKEST_CROWN = 3.0, 5.5  # mm of unlabelled enamel, and of metal
SMALLEST_CAP = 10.0  # mm³


class Extent(NamedTuple):
    """Masks of the voxels in a `box` of the scan.

    Args:
        tooth: The tooth's shape, with its pulp and any crown.
        whole: That, and what else may be a part of it.
        kept: What an edit must leave alone, such as other teeth.
        crowned: Whether it has a crown or a cap, labelled or not.
        bridged: Whether it carries a bridge.
    """

    box: Box
    tooth: np.ndarray
    whole: np.ndarray
    kept: np.ndarray
    crowned: bool
    bridged: bool


def _distance(mask: np.ndarray, grid: Grid) -> np.ndarray:
    """From the mask, in mm."""
    return ndimage.distance_transform_edt(~mask, grid.spacing) if mask.any() else np.full(mask.shape, np.inf)


def _slack(region: Region, anatomy: np.ndarray, value: int, density: np.ndarray, grid: Grid) -> float:
    """By how many mm a label stays inside its tooth. Rays from the crown's axis show it, where they end in the open."""
    up = rigid.unit(region.crownward)
    height = region.points @ up
    crown = region.points[height > height.max() - 5].mean(0)
    across = np.linalg.svd(up[None])[2][1:]
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ways = np.column_stack([np.cos(angles), np.sin(angles)]) @ across
    starts = crown + np.array([[-1.0], [0], [1]]) * up
    index = np.moveaxis(grid.indices(starts[:, None, None] + ways[:, None] * RAY[:, None]), -1, 0).reshape(
        3, -1, len(RAY)
    )
    labels = ndimage.map_coordinates(anatomy, index, order=0)
    hard = ndimage.map_coordinates(density, index, order=1) > HARD
    label_end = np.max((labels == value) * RAY, axis=1, keepdims=True)
    tooth_end = np.min(np.where(~hard & (label_end < RAY), RAY, np.inf), axis=1, keepdims=True)
    blocked = ((labels != 0) & (label_end < RAY) & (tooth_end >= RAY)).any(1)
    rims = (tooth_end - label_end)[~blocked & (tooth_end - label_end < MOST_SLACK + BLUR)[:, 0]]
    return float(np.median(rims)) if len(rims) > 12 and np.median(rims) > BLUR + LEAST_SLACK else 0.0


def _own_pieces(anatomy: np.ndarray, value: int, hard: np.ndarray, grid: Grid) -> np.ndarray:
    """The label's pieces that make up the tooth, and the hard tissue between them."""
    tooth = whole_piece(anatomy == value, grid)[0]
    pieces, count = ndimage.label(tooth, TOUCHING)
    if count < 2:
        return tooth
    others = is_kind(anatomy, Kind.OBSTACLE) & (anatomy != value)
    by_size = np.argsort(-np.bincount(pieces[tooth]))[:count]
    tooth = pieces == by_size[0]
    for piece in (pieces == number for number in by_size[1:]):
        if others[ndimage.binary_dilation(piece) & ~piece].mean() < 0.4:  # or it is a speck in another tooth
            apart = _distance(tooth, grid) + _distance(piece, grid)
            tooth = tooth | piece | ((apart < min(apart.min(), WIDEST_GAP) + 1) & hard & ~others)
    return tooth


def _contact(distance: np.ndarray, grid: Grid, slack: float = 0.0) -> np.ndarray:
    """For each voxel at this `distance` from a thing, the area in mm² over which it meets that thing."""
    reach = CEMENT + grid.spacing.max() / 2
    return ((distance > 0) & (distance <= reach + slack)) * grid.voxel_volume / reach


def _moved(mask: np.ndarray, shift: np.ndarray, grid: Grid) -> np.ndarray:
    """By a `shift` in mm."""
    return ndimage.shift(mask, np.linalg.solve(grid.affine[:3, :3], shift).round(), order=0)


def _carriers(areas: np.ndarray) -> list[int]:
    """Those that carry a prosthesis, from the area over which each label meets it. Antagonists only bite on it."""
    jaws = {value: is_upper(successor(value)) for value in values_of(Kind.PERMANENT_TOOTH | Kind.MILK_TOOTH)}
    jaw = jaws.get(int(areas.argmax()))
    wide = np.flatnonzero(areas > max(CARRIED, 0.25 * areas.max())).tolist()
    return [value for value in wide if jaw is None or jaws.get(value, jaw) == jaw]


def _carried(anatomy: np.ndarray, value: int, prosthesis: int, grid: Grid, slack: float) -> np.ndarray:
    """The part of the crowns, or of the bridges, that rests on this tooth."""
    carried = np.zeros(anatomy.shape, bool)
    if prosthesis not in anatomy:
        return carried
    pieces, count = ndimage.label(anatomy == prosthesis, TOUCHING)
    supports = is_kind(anatomy, Kind.TOOTH) | (anatomy == IMPLANT)
    for piece in (pieces == number for number in range(1, count + 1)):
        contact = _contact(_distance(piece, grid), grid, slack) * supports
        carriers = _carriers(np.bincount(anatomy.ravel(), contact.ravel()))
        if value in carriers:  # The crowns of neighbours touch, and are one piece. Each is round about its seat.
            points = np.argwhere(piece) * grid.spacing
            seats = (np.argwhere((anatomy == one) & (contact > 0)) * grid.spacing for one in carriers)
            beyond = [rigid.norm(points - seat.mean(0)) - np.sqrt(2 * seat.var(0).sum()) for seat in seats]
            carried[piece] = np.argmin(beyond, axis=0) == carriers.index(value)
    return carried


def _unlabelled(
    tooth: np.ndarray, known: np.ndarray, density: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Of the enamel and metal that is not `known`: what caps the `tooth`, what is apart, and whether it is a bridge."""
    caps, strangers = np.zeros((2, *tooth.shape), bool)
    rim = 2 * np.ceil(BLUR / grid.spacing).astype(int) + 1
    bright = (density > ENAMEL) & ~known
    if np.count_nonzero(bright) * grid.voxel_volume > SMALLEST_CAP:
        bright &= ~ndimage.maximum_filter(known & ~tooth, rim)
    if np.count_nonzero(bright) * grid.voxel_volume <= SMALLEST_CAP:
        return caps, strangers, False
    pieces, _ = ndimage.label(bright, TOUCHING)
    distance = _distance(tooth, grid)
    bridged = False
    for number in np.flatnonzero(np.bincount(pieces[bright]) * grid.voxel_volume > SMALLEST_CAP):
        piece = pieces == number
        reach, area = np.percentile(distance[piece], 90), _contact(distance[piece], grid).sum()
        resting = area > 2 * CARRIED and np.median(density[piece]) > METAL
        own = area > 0 and reach < (THICKEST_CROWN if resting else THICKEST_CAP)
        (caps if own else strangers)[ndimage.maximum_filter(piece, rim)] = True
        bridged |= bool(resting and not own)
    return caps & ~known, strangers & ~known, bridged


def _loosened(
    tooth: np.ndarray, slack: float, up: np.ndarray, hard: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """A tight label grown by its `slack` to the tooth's likely shape, and to all that may be tooth.

    It falls farthest short of the tooth's thin ends, which lie along `up`.
    """
    apex, *tips = (hard & _moved(tooth, times * slack * up, grid) for times in (-2, 1, 2, 3))
    likely = _distance(tooth | tips[0], grid) <= slack - BLUR
    return likely, likely | (hard & (_distance(np.any([tooth, apex, *tips], axis=0), grid) <= slack + BLUR))


def extent_of(scan: Scan, value: int, region: Region, levels: Levels) -> Extent:
    """What the image shows of the tooth with this label `value`, whose surveyed `region` says where to look.

    A label may leave out the pulp, skip a stretch, stay inside the tooth's surface, or end under a crown.
    """
    box = scan.grid.box(region.points, MARGIN)
    grid, anatomy, density = scan.grid.cropped(box), scan.anatomy(box), levels.density(scan.image[box])
    hard = density > HARD
    tooth = _own_pieces(anatomy, value, hard, grid)
    outside = ndimage.label(np.pad(~tooth, 1, constant_values=True))[0]
    tooth = outside[1:-1, 1:-1, 1:-1] != outside[0, 0, 0]
    others = is_kind(anatomy, Kind.OBSTACLE) & (anatomy != value) & ~tooth
    if (specks := (anatomy == value) & ~tooth).any():
        others |= specks & ndimage.maximum_filter(others, 3)  # A speck in another tooth is a part of that one.
    rest = tooth
    if slack := _slack(region, anatomy, value, density, grid):
        to_others = _distance(is_kind(anatomy, Kind.TOOTH) & ~tooth, grid)
        own = ~others & (_distance(tooth, grid) < to_others)
        grown = _loosened(tooth, slack, rigid.unit(region.crownward), hard & (anatomy == 0), grid)
        tooth, rest = (tooth | (mask & own) for mask in grown)
        others |= (to_others <= slack + BLUR) & hard & ~rest
    crown = _carried(anatomy, value, CROWN, grid, slack)
    caps, strangers, bridged = _unlabelled(rest | crown, rest | others | (anatomy != 0), density, grid)
    bridged |= bool(_carried(anatomy, value, BRIDGE, grid, slack).any())
    whole = rest | crown | caps
    return Extent(box, tooth | crown | caps, whole, (others | strangers) & ~whole, bool((crown | caps).any()), bridged)
