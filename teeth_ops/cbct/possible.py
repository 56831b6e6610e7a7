"""Whether an edit gives anatomy that a patient could have. Each check raises an `InputError` with the reason."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial import cKDTree

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.frame import tooth_axes
from teeth_ops.anatomy.labels import BRIDGE, CROWN, IMPLANT, MANDIBLE, MAXILLA, Kind, described, is_kind
from teeth_ops.anatomy.numbering import is_upper, neighbour_pairs, position
from teeth_ops.anatomy.whole_teeth import CROWN_DEPTH, usual_length
from teeth_ops.cbct.extent import ENAMEL, HARD, metal_density
from teeth_ops.cbct.proposal import Shape
from teeth_ops.cbct.sites import Sites
from teeth_ops.cbct.window import long_axis
from teeth_ops.errors import InputError
from teeth_ops.geometry.masks import shared_faces

# Shares of a tooth to add.
MOST_UNSEEN = 0.2  # outside the field of view
MOST_TAKEN = 0.3  # inside other teeth or the canal; it is moved or trimmed to fit
MOST_IN_PROSTHESIS = 0.1  # inside crowns and bridges, which a neighbour's may be a part of
MOST_IN_THE_WAY = 0.06  # inside an implant, a milk tooth or a supernumerary one, which are small
MOST_DENSE = 0.45  # of its crown in hard tissue that has no label
MOST_BRIGHT = 0.06  # of it in enamel or metal that has no label
LEAST_IN_BONE = 0.6  # of its root below BONE_LEVEL
SHRINKAGE = 2.5  # mm that a ridge loses in height and on each side, once it has no tooth
LABELLED = 0.15  # of its root under the jaw's label, from which that label is trusted to be whole there
BONE_LEVEL = 11.0  # mm from a tooth's tip: the crown's height, and the 2 mm above a healthy crest

# On the scale from 0 for soft tissue to 1 for dentine.
CORTEX = 0.28  # A thin one is blurred to this.
AIR = (-0.55, -0.22)  # Scanners differ in how dark it is.
TO_CORTEX = np.arange(0, 10, 0.4)  # mm from a root, within which the ridge has its wall

SURFACE = 8.0  # A tooth's voxel faces add up to about this many times its volume to the power of 2/3.
MOST_SHARED = 0.22  # of that, with another tooth; neighbours with loose outlines share a tenth
FARTHEST_MASK = 10.0  # mm from where a tooth is expected


class Probe:
    """Reads a scan at points in the arch frame, as if the `removed` teeth were gone and their sockets had healed."""

    def __init__(self, sites: Sites, removed: Collection[int]) -> None:
        self.sites, self.scan = sites, sites.scan
        self.grid = sites.scan.grid.moved(sites.frame)
        self.extents = [sites.extent(value) for value in removed]

    def _index(self, points: np.ndarray) -> np.ndarray:
        return np.clip(self.grid.indices(points).round().astype(int), 0, np.subtract(self.grid.shape, 1))

    def seen(self, points: np.ndarray) -> np.ndarray:
        return self.sites.field.holds(rigid.apply(np.linalg.inv(self.sites.frame), points))

    def freed(self, points: np.ndarray) -> np.ndarray:
        """Where a removed tooth stood."""
        index, freed = self._index(points), np.zeros(len(points), bool)
        for extent in self.extents:
            own = index - [side.start for side in extent.box]
            inside = ((own >= 0) & (own < extent.tooth.shape)).all(1)
            freed[inside] |= extent.whole[tuple(own[inside].T)]
        return freed

    def labels(self, points: np.ndarray) -> np.ndarray:
        index = self._index(points)
        box = tuple(map(slice, index.min(0), index.max(0) + 1))
        return self.scan.anatomy(box)[tuple((index - index.min(0)).T)] * ~self.freed(points)

    def density(self, points: np.ndarray) -> np.ndarray:
        """At (..., 3) points, with the removed teeth still there."""
        return self.sites.levels.density(self.scan.image[tuple(np.moveaxis(self._index(points), -1, 0))])


def _goes_on(sites: Sites, fdi: int) -> bool:
    """Whether hard tissue goes on, with no gap, beyond an end of a tooth whose label is short."""
    region, probe, points = sites.scan.regions[fdi], Probe(sites, [fdi]), sites.points[fdi]
    share = region.length / usual_length(fdi)
    up = long_axis(points, tooth_axes(fdi)[2])
    # A root always ends in hard tissue, so only a label with hardly any root is suspect there.
    for way in [up] * (share < 0.95) + [-up] * (share < 0.68):
        end = points[(points @ way > (points @ way).max() - 4) & ~probe.freed(points + way)]
        if not len(end):  # All of it goes anyway.
            continue
        beyond = (end + np.array([1, 1.5, 2, 3])[:, None, None] * way).reshape(-1, 3)
        labels, hard = probe.labels(beyond), (probe.density(beyond) > HARD) & probe.seen(beyond)
        each = region.volume / len(points)  # mm², as the end's points fill a layer of 1 mm
        unlabelled = (hard & (labels == 0)).reshape(4, -1).all(0).sum() * each
        other_id = is_kind(labels, Kind.TOOTH).reshape(4, -1).all(0).sum() * each * (way is not up)
        if unlabelled > 0.4 * region.section or other_id > 0.2 * region.section:
            return True
    return False


def _partner(sites: Sites, value: int) -> int | None:
    """Another tooth's label that shares so much of its surface with this one that both must be one tooth."""
    extent, regions = sites.extent(value), sites.scan.regions
    areas = shared_faces(extent.tooth, sites.scan.anatomy(extent.box), sites.scan.grid.spacing)
    for other in sites.points.keys() - {value}:
        surface = SURFACE * min(regions[value].volume, regions[other].volume) ** (2 / 3)
        if areas[other] > MOST_SHARED * surface and not (regions[value].cut or regions[other].cut):
            return other
    return None


def _neighbours(fdi: int, teeth: Iterable[int]) -> list[int]:
    return [other for pair in neighbour_pairs(teeth) if fdi in pair for other in pair if other != fdi]


def _is_pontic(sites: Sites, fdi: int) -> bool:
    """A rootless piece of metal or ceramic that is labelled as a tooth."""
    region = sites.scan.regions.get(fdi)
    return bool(region and not region.cut and region.length < 14 and sites.levels.density(region.level) > ENAMEL)


def check_removal(sites: Sites, value: int, removed: Collection[int] = ()) -> None:
    """Refuse to remove a tooth if a part of it, or what it carries, would stay behind. Others may be `removed` too."""
    name = described(value)
    beside = _neighbours(value, sites.points)
    if sites.extent(value).bridged or any(_is_pontic(sites, other) for other in beside if other not in removed):
        raise InputError(f"remove: {name} carries a bridge, or is joined to something else that would lose its support")
    if (partner := _partner(sites, value)) and partner not in removed:
        raise InputError(f"remove: {name} and {described(partner)} are two ids on one tooth")
    if is_kind(value, Kind.PERMANENT_TOOTH) and _goes_on(sites, value):
        length = sites.scan.regions[value].length
        raise InputError(
            f"remove: the label of {name} is {length:.0f} mm long, and the tooth goes on beyond it; label all of it"
        )


def _check_room(probe: Probe, fdi: int, points: np.ndarray, planned: Mapping[int, Shape]) -> None:
    labels = probe.labels(points)
    for other, shape in planned.items():
        if other != fdi and np.linalg.norm(shape.points.mean(0) - points.mean(0)) < 12:
            labels[np.isfinite(cKDTree(shape.points).query(points, distance_upper_bound=0.4)[0])] = other
    limits = (
        (is_kind(labels, Kind.MILK_TOOTH | Kind.SUPERNUMERARY) | (labels == IMPLANT), MOST_IN_THE_WAY),
        (np.isin(labels, (CROWN, BRIDGE)), MOST_IN_PROSTHESIS),
        (is_kind(labels, Kind.OBSTACLE), MOST_TAKEN),
    )
    for taken, limit in limits:
        if taken.mean() > limit:
            raise InputError(
                f"add: there is no room for tooth {fdi}; {taken.mean():.0%} of its place is taken, "
                f"most of it by {described(int(np.bincount(labels[taken]).argmax()))}"
            )


def _enclosed(probe: Probe, fdi: int, root: np.ndarray) -> np.ndarray:
    """Whether points lie in bone, by the image. Marrow is as dark as muscle, but has a cortex on every side."""
    distal, buccal, up = tooth_axes(fdi)
    angles = np.radians([0, 45, 135, 180, 225, 315])  # Along the ridge there is no wall.
    ways = np.outer(np.cos(angles), buccal) + np.outer(np.sin(angles), distal)
    rays = root[:, None, None] + ways[:, None] * TO_CORTEX[:, None]
    # A wall runs up and down, and noise does not. Air is wider than the fat between trabeculae.
    density = np.mean([probe.density(rays + step * up) for step in (-1, -0.5, 0, 0.5, 1)], axis=0)
    darkest = probe.sites.levels.density(np.percentile(probe.scan.image[::8, ::8, ::8], 1))
    air = ndimage.maximum_filter1d(density, 5) < np.clip(0.75 * darkest, *AIR)
    unseen = ~probe.seen(rays.reshape(-1, 3)).reshape(density.shape)
    past_air = np.maximum.accumulate(air & ~unseen, axis=-1)
    walled = (((density > CORTEX) | unseen) & ~past_air)[..., TO_CORTEX > 0.7].any(-1)
    return (walled.sum(1) >= len(ways) - 1) | (density[:, 0, 0] > HARD)


def _in_bone(probe: Probe, fdi: int, root: np.ndarray) -> np.ndarray:
    """Whether a root's points lie in its jaw: by the jaw's label, or by the image where that has none."""
    labels = probe.labels(root)
    jaw = labels == (MAXILLA if is_upper(fdi) else MANDIBLE)
    held = probe.freed(root) | is_kind(labels, Kind.OBSTACLE) | jaw
    if jaw.mean() < LABELLED:
        held |= _enclosed(probe, fdi, root) & ~is_kind(labels, Kind.JAW | Kind.AIR_SPACE)
    return held


def root_in_bone(probe: Probe, fdi: int, root: np.ndarray) -> float:
    """The share of a root's points that lie in bone, or in what the ridge has lost since its tooth went.

    An added tooth is drawn with its socket, which makes up for that. Where a third molar would be, the jaw may never
    have had a ridge.
    """
    root = root[:: len(root) // 200 + 1]
    _, buccal, up = tooth_axes(fdi)
    held = _in_bone(probe, fdi, root)
    for way in (-up, -buccal, buccal) if position(fdi) < 8 else ():
        if held.mean() < LEAST_IN_BONE:
            held |= _in_bone(probe, fdi, root + SHRINKAGE * way)
    return float(held.mean())


def _check_free(probe: Probe, fdi: int, points: np.ndarray, depth: np.ndarray, may_be_buried: bool) -> None:
    """Refuse a place where the image shows something that the labels do not."""
    labels, sites = probe.labels(points), probe.sites
    density = probe.density(points) * (~probe.freed(points) & ~is_kind(labels, Kind.OBSTACLE))
    crown, root = depth < CROWN_DEPTH, depth > BONE_LEVEL
    buried = not may_be_buried and np.sum(density[crown] > HARD) > MOST_DENSE * crown.sum()
    bright = np.mean(density >= np.where(crown, ENAMEL, metal_density(sites.scan, sites.levels))) > MOST_BRIGHT
    # A root is no brighter than dense bone, so one that was left behind shows only as a hole in the jaw's label.
    labelled = np.sum(is_kind(labels[root], Kind.JAW)) > LABELLED * root.sum()
    retained = labelled and np.sum((density[root] > 0.8) & (labels[root] == 0)) > 0.3 * root.sum()
    if buried or bright or retained:
        raise InputError(
            f"add: something dense stands where tooth {fdi} would: a tooth or a restoration that has no label, or bone"
        )


def check_mask(sites: Sites, fdi: int, shape: Shape) -> None:
    """Refuse a user's own shape, in the arch frame, that is not at the place of tooth `fdi`."""
    if sites.guides:
        away = np.linalg.norm((shape.points.mean(0) - sites.propose(fdi).points.mean(0))[:2])
        if away > FARTHEST_MASK:
            raise InputError(f"mask: expected the shape of tooth {fdi} at its place, found it {away:.0f} mm away")


def check_addition(sites: Sites, fdi: int, planned: Mapping[int, Shape], removed: Collection[int]) -> None:
    """Refuse to add tooth `fdi` where something else is or where no bone is.

    `planned` has its shape in the arch frame, and those of the other teeth to add.
    """
    probe, shape = Probe(sites, removed), planned[fdi]
    seen = probe.seen(shape.points)
    if 1 - seen.mean() > MOST_UNSEEN:
        raise InputError(f"add: tooth {fdi} would lie outside the field of view ({1 - seen.mean():.0%} of it)")
    height = shape.points @ long_axis(shape.points, tooth_axes(fdi)[2])
    points, depth = shape.points[seen], height.max() - height[seen]
    _check_room(probe, fdi, points, planned)
    _check_free(probe, fdi, points, depth, may_be_buried=shape.source == "mask")
    root = points[depth >= min(BONE_LEVEL, np.percentile(depth, 80))]
    if (share := root_in_bone(probe, fdi, root)) < LEAST_IN_BONE:
        raise InputError(f"add: the roots of tooth {fdi} would not be in bone; {1 - share:.0%} of them lie outside it")


def passes(check: Callable[..., None], *arguments: Any) -> bool:
    """Whether `check_removal` or `check_addition` has no objection."""
    try:
        check(*arguments)
    except InputError:
        return False
    return True


def possible_additions(sites: Sites, wanted: Iterable[int], removed: Collection[int], most: int = 32) -> list[int]:
    """The first `most` of the `wanted` teeth that can be added together."""
    planned: dict[int, Shape] = {}
    for fdi in wanted:
        if len(planned) < most:
            more = planned | {fdi: sites.propose(fdi)}
            crowded = [fdi, *_neighbours(fdi, more)]
            planned = more if all(passes(check_addition, sites, one, more, removed) for one in crowded) else planned
    return list(planned)
