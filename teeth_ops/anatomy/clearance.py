"""Exact signed distances between teeth: a gap is positive and penetration is negative."""

from itertools import permutations

import numpy as np
import open3d as o3d

from teeth_ops.anatomy.dentition import Dentition, Tooth, ray_scene

Clearances = dict[tuple[int, int], float]


def _within(points: np.ndarray, box: tuple[np.ndarray, np.ndarray], margin: float) -> np.ndarray:
    return points[((points > box[0] - margin) & (points < box[1] + margin)).all(1)]


def _least(scene: o3d.t.geometry.RaycastingScene, tooth: Tooth, points: np.ndarray) -> float:
    found = scene.compute_closest_points(o3d.core.Tensor(points.astype(np.float32)), nthreads=1)
    offsets = points - found["points"].numpy()
    distances = np.linalg.norm(offsets, axis=1)
    # Inside means squarely behind the nearest triangle, which also holds for an open crown. A point beside a
    # sharp edge or an open rim can be behind its triangle too, so it must have the surface beyond it as well.
    behind = np.flatnonzero(np.einsum("ij,ij->i", offsets, found["primitive_normals"].numpy()) < 0)
    if len(behind):
        rays = np.hstack([points[behind], points[behind] - tooth.centroid]).astype(np.float32)
        distances[behind[scene.test_occlusions(o3d.core.Tensor(rays), nthreads=1).numpy()]] *= -1
    return float(distances.min())


def clearances(dentition: Dentition, reach: float = 0.5, also: list[tuple[int, int]] | None = None) -> Clearances:
    """The clearance of every two teeth that are within `reach` mm, and of the pairs in `also`.

    Keys are sorted pairs of FDI numbers.
    """
    points = {fdi: dentition[fdi].surface[0] for fdi in dentition.numbers}
    boxes = {fdi: (cloud.min(0), cloud.max(0)) for fdi, cloud in points.items()}
    scenes = {fdi: ray_scene([dentition[fdi]]) for fdi in points}
    found: Clearances = {}
    for a, b in permutations(points, 2):
        if (boxes[a][0] - reach < boxes[b][1]).all() and (boxes[b][0] - reach < boxes[a][1]).all():
            near = _within(points[a], boxes[b], reach)
            least = _least(scenes[b], dentition[b], near) if len(near) else np.inf
            key = (min(a, b), max(a, b))
            if least < found.get(key, reach):
                found[key] = least
    for a, b in map(sorted, also or []):
        if (a, b) not in found:
            found[a, b] = _least(scenes[b], dentition[b], points[a])
    return found


def max_penetration(found: Clearances) -> float:
    return max(0.0, -min(found.values(), default=0.0))
