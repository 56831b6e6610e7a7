"""Exact Chamfer distances between whole dentitions."""

import numba
import numpy as np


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
def _one_tooth(
    a: np.ndarray, box: np.ndarray, b: np.ndarray, boxes: np.ndarray, closest: int, work: np.ndarray
) -> float:
    """The mean squared distance from a (3, N) tooth to (T, 3, N) teeth `b`. Boxes rule out most of those."""
    count = a.shape[1]
    best, open_best, slack, open_points = work[0], work[1], work[2], work[3:6]
    open_index = work[6].view(np.int32)
    best[:] = 1e30
    _closer(a, b[closest], best)
    worst = best.max()
    for t in range(len(b)):
        apart = 0.0
        for k in range(3):
            apart += max(box[0, k] - boxes[t, 1, k], boxes[t, 0, k] - box[1, k], 0) ** 2
        if t == closest or apart >= worst:
            continue
        for i in range(count):
            slack[i] = best[i]
        for k in range(3):
            low, high, row = boxes[t, 0, k], boxes[t, 1, k], a[k]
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
                open_points[0, i], open_points[1, i], open_points[2, i] = a[0, j], a[1, j], a[2, j]
                open_best[i] = best[j]
            _closer(open_points, b[t], open_best[:padded])
            for i in range(used):
                best[open_index[i]] = open_best[i]
    return best.mean()


@numba.njit(cache=True)
def _both_ways(a: np.ndarray, a_boxes: np.ndarray, b: np.ndarray, b_boxes: np.ndarray, limit: float) -> float:
    """Teeth that are most out of place come first, so that the sum passes its limit soon if it ever will."""
    misfit, closest = np.full(len(a) + len(b), 1e30), np.zeros(len(a) + len(b), np.int64)
    for s in range(len(a)):
        for t in range(len(b)):
            apart = 0.0
            for k in range(3):
                apart += (a_boxes[s, 0, k] - b_boxes[t, 0, k]) ** 2 + (a_boxes[s, 1, k] - b_boxes[t, 1, k]) ** 2
            if apart < misfit[s]:
                misfit[s], closest[s] = apart, t
            if apart < misfit[len(a) + t]:
                misfit[len(a) + t], closest[len(a) + t] = apart, s
    total, work = 0.0, np.empty((7, a.shape[2]), np.float32)
    for s in np.argsort(-misfit):
        if s < len(a):
            total += _one_tooth(a[s], a_boxes[s], b, b_boxes, closest[s], work) / len(a)
        else:
            total += _one_tooth(b[s - len(a)], b_boxes[s - len(a)], a, a_boxes, closest[s], work) / len(b)
        if total > limit:
            return np.inf
    return total


@numba.njit(cache=True, nogil=True)
def chamfer_distances(
    teeth: np.ndarray, boxes: np.ndarray, starts: np.ndarray, pairs: np.ndarray, limits: np.ndarray
) -> np.ndarray:
    """Of (P, 2) `pairs` of dentitions, whose (T, 3, N) teeth begin at `starts`. One over its limit is infinite."""
    distances = np.empty(len(pairs))
    for row in range(len(pairs)):
        a = slice(starts[pairs[row, 0]], starts[pairs[row, 0] + 1])
        b = slice(starts[pairs[row, 1]], starts[pairs[row, 1] + 1])
        distances[row] = _both_ways(teeth[a], boxes[a], teeth[b], boxes[b], limits[row])
    return distances
