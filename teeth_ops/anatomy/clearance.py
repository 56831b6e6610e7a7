"""Exact signed distances between teeth: a gap is positive and penetration is negative."""

import numpy as np
import open3d as o3d

from teeth_ops.anatomy.dentition import Dentition, Tooth, ray_scene
from teeth_ops.anatomy.star import sphere

Clearances = dict[tuple[int, int], float]

# Planes with these normals wrap a tooth. No point is nearer to the tooth than to them, which rules most points out.
WRAPPING = sphere(64).astype(np.float32)
SCOUTS = 4  # points of each tooth that are measured first


def _signed(scene: o3d.t.geometry.RaycastingScene, tooth: Tooth, points: np.ndarray) -> np.ndarray:
    found = scene.compute_closest_points(o3d.core.Tensor(points), nthreads=1)
    offsets = points - found["points"].numpy()
    distances = np.linalg.norm(offsets, axis=1)
    # Inside means squarely behind the nearest triangle, which also holds for an open crown. A point beside a
    # sharp edge or an open rim can be behind its triangle too, so it must have the surface beyond it as well.
    behind = np.flatnonzero(np.einsum("ij,ij->i", offsets, found["primitive_normals"].numpy()) < 0)
    if len(behind):
        rays = np.hstack([points[behind], points[behind] - tooth.centroid]).astype(np.float32)
        distances[behind[scene.test_occlusions(o3d.core.Tensor(rays), nthreads=1).numpy()]] *= -1
    return distances


def _least(tooth: Tooth, clouds: list[np.ndarray], reaches: list[float]) -> np.ndarray:
    """The least signed distance of each (3, N) cloud from a tooth. It is exact where it is under its reach."""
    scene, extents = ray_scene([tooth]), (WRAPPING @ tooth.vertices.T.astype(np.float32)).max(1, keepdims=True)
    bounds = [(WRAPPING @ cloud - extents).max(0) for cloud in clouds]
    least = np.array(reaches, float)
    for scouting in (True, False):
        chosen = [np.flatnonzero(bound < limit) for bound, limit in zip(bounds, least, strict=True)]
        if scouting:
            chosen = [index[bound[index].argsort()[:SCOUTS]] for index, bound in zip(chosen, bounds, strict=True)]
        points = np.vstack([cloud[:, index].T for cloud, index in zip(clouds, chosen, strict=True)])
        if len(points):
            owners = np.repeat(np.arange(len(clouds)), [*map(len, chosen)])
            np.minimum.at(least, owners, _signed(scene, tooth, np.ascontiguousarray(points)))
    return least


def clearances(dentition: Dentition, reach: float = 0.5, also: list[tuple[int, int]] | None = None) -> Clearances:
    """The clearance of every two teeth that are within `reach` mm, and of the pairs in `also`.

    Keys are sorted pairs of FDI numbers.
    """
    numbers = dentition.numbers
    clouds = [np.ascontiguousarray(dentition[fdi].surface[0].T, np.float32) for fdi in numbers]
    lows = np.array([cloud.min(1, keepdims=True) for cloud in clouds])
    highs = np.array([cloud.max(1, keepdims=True) for cloud in clouds])
    found: Clearances = {}
    for b, low, high in zip(numbers, lows - reach, highs + reach, strict=True):
        others = [i for i in np.flatnonzero(((lows < high) & (highs > low)).all((1, 2))) if numbers[i] != b]
        keys = [(min(numbers[i], b), max(numbers[i], b)) for i in others]
        near = [clouds[i].compress(((clouds[i] > low) & (clouds[i] < high)).all(0), axis=1) for i in others]
        least = _least(dentition[b], near, [found.get(key, reach) for key in keys]) if near else np.empty(0)
        found |= {key: float(gap) for key, gap in zip(keys, least, strict=True) if gap < reach}
    for a, b in map(sorted, also or []):
        if (a, b) not in found:
            found[a, b] = float(_least(dentition[b], [clouds[numbers.index(a)]], [np.inf])[0])
    return found


def max_penetration(found: Clearances) -> float:
    return max(0.0, -min(found.values(), default=0.0))
