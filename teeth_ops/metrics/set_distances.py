"""Exact Chamfer distances between whole dentitions, for sets of hundreds."""

from collections.abc import Sequence

import numba
import numpy as np

from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.anatomy.frame import in_arch_frame
from teeth_ops.anatomy.sampling import farthest_points


def tooth_clouds(dentition: Dentition, count: int = 128) -> np.ndarray:
    """(T, count, 3) farthest points of each tooth, in the arch frame."""
    teeth = in_arch_frame(dentition).teeth.values()
    return np.array([tooth.surface[0][farthest_points(tooth.surface[0], count)] for tooth in teeth], np.float32)


@numba.njit(cache=True, fastmath=True)
def _closer(points: np.ndarray, others: np.ndarray, best: np.ndarray) -> None:
    """Lower `best` to the squared distances of the first of (3, N) `points` from (3, M) `others`."""
    x, y, z = points[0], points[1], points[2]
    for j in range(0, others.shape[1] - 1, 2):
        a, b, c, d, e, f = (
            others[0, j],
            others[1, j],
            others[2, j],
            others[0, j + 1],
            others[1, j + 1],
            others[2, j + 1],
        )
        for i in range(len(best)):
            first = (x[i] - a) * (x[i] - a) + (y[i] - b) * (y[i] - b) + (z[i] - c) * (z[i] - c)
            second = (x[i] - d) * (x[i] - d) + (y[i] - e) * (y[i] - e) + (z[i] - f) * (z[i] - f)
            best[i] = min(best[i], min(first, second))


@numba.njit(cache=True, fastmath=True)
def _one_way(a: np.ndarray, a_boxes: np.ndarray, b: np.ndarray, b_boxes: np.ndarray) -> float:
    """The mean squared distance from the points of (T, 3, N) teeth `a` to `b`. Boxes rule out most of b's teeth."""
    total, count = 0.0, a.shape[2]
    best, open_best = np.empty(count, np.float32), np.empty(count, np.float32)
    open_points, open_index = np.empty((3, count), np.float32), np.empty(count, np.int64)
    apart, slack = np.empty(len(b), np.float32), np.empty(count, np.float32)
    for s in range(len(a)):
        closest, least = 0, np.inf
        for t in range(len(b)):
            apart[t], centres = 0, 0.0
            for k in range(3):
                apart[t] += max(a_boxes[s, 0, k] - b_boxes[t, 1, k], b_boxes[t, 0, k] - a_boxes[s, 1, k], 0) ** 2
                centres += (a_boxes[s, 0, k] + a_boxes[s, 1, k] - b_boxes[t, 0, k] - b_boxes[t, 1, k]) ** 2
            if centres < least:
                closest, least = t, centres
        best[:] = 1e30
        _closer(a[s], b[closest], best)
        worst = best.max()
        for t in range(len(b)):
            if t == closest or apart[t] >= worst:
                continue
            slack[:] = best
            for k in range(3):
                low, high, row = b_boxes[t, 0, k], b_boxes[t, 1, k], a[s, k]
                for i in range(count):
                    outside = max(max(low - row[i], row[i] - high), np.float32(0))
                    slack[i] -= outside * outside
            used = 0
            for i in range(count):
                open_index[used] = i
                used += slack[i] > 0
            if used:
                padded = min((used + 31) // 32 * 32, count)  # whole vectors are faster than a scalar tail
                for i in range(padded):
                    j = open_index[min(i, used - 1)]
                    open_points[0, i], open_points[1, i], open_points[2, i] = a[s, 0, j], a[s, 1, j], a[s, 2, j]
                    open_best[i] = best[j]
                _closer(open_points, b[t], open_best[:padded])
                for i in range(used):
                    best[open_index[i]] = open_best[i]
        total += best.sum()
    return total / (len(a) * count)


@numba.njit(cache=True, parallel=True)
def _all_ways(teeth: np.ndarray, boxes: np.ndarray, starts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    distances = np.empty(len(pairs))
    for row in numba.prange(len(pairs)):
        a, b = (
            slice(starts[pairs[row, 0]], starts[pairs[row, 0] + 1]),
            slice(starts[pairs[row, 1]], starts[pairs[row, 1] + 1]),
        )
        distances[row] = _one_way(teeth[a], boxes[a], teeth[b], boxes[b]) + _one_way(
            teeth[b], boxes[b], teeth[a], boxes[a]
        )
    return distances


def chamfer_matrix(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray], wanted: np.ndarray | None = None
) -> np.ndarray:
    """The Chamfer distances in mm² between two sets of (T, N, 3) dentitions, where N is even.

    Those that the boolean matrix `wanted` leaves out are not computed, and are infinite.
    """
    clouds = [*first, *second]
    teeth = np.concatenate(clouds, dtype=np.float32)
    if teeth.shape[1] % 2:
        raise ValueError(f"expected an even number of points a tooth, found {teeth.shape[1]}")
    matrix = np.full((len(first), len(second)), np.inf)
    wanted = np.ones(matrix.shape, bool) if wanted is None else wanted
    rows, columns = np.nonzero(np.triu(wanted | wanted.T) if first is second else wanted)
    matrix[rows, columns] = _all_ways(
        np.ascontiguousarray(teeth.transpose(0, 2, 1)),
        np.stack([teeth.min(1), teeth.max(1)], axis=1),
        np.cumsum([0, *map(len, clouds)]),
        np.column_stack([rows, columns + len(first)]),
    )
    return np.minimum(matrix, matrix.T) if first is second else matrix
