"""How the (F, 3) triangles of a mesh hang together, and repairs that keep its surface."""

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components


def _edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the 3F edges, face by face: a number that an edge shares with its reverse, and whether it ascends."""
    starts = faces.ravel().astype(np.int64)
    ends = faces[:, [1, 2, 0]].ravel().astype(np.int64)
    return np.minimum(starts, ends) << 32 | np.maximum(starts, ends), starts < ends


def _components(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    links = coo_matrix((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def rim(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(N, 3) the vertices around the surface's holes."""
    if len(faces) == 2 * len(vertices) - 4:  # Euler's formula for a closed surface, which spares most meshes the count
        return vertices[:0]
    _, first, counts = np.unique(_edges(faces)[0], return_index=True, return_counts=True)
    return vertices[faces.ravel()[first[counts == 1]]]


def welded(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mesh whose triangles each have corners of their own, with those corners shared. Others stay as they are."""
    if len(vertices) < 2 * len(faces):
        return vertices, faces
    shared, index = np.unique(vertices, axis=0, return_inverse=True)
    return shared, index[faces]


def pieces(faces: np.ndarray) -> np.ndarray:
    """(F,) the number of the connected piece that each triangle is in."""
    return _components(faces.max() + 1, faces.ravel(), faces[:, [1, 2, 0]].ravel())[faces[:, 0]]


def facing_outward(faces: np.ndarray, outflow: np.ndarray) -> np.ndarray:
    """The triangles, each turned so that it agrees with its neighbours and the surface faces outward.

    Args:
        faces: (F, 3) triangles, wound either way.
        outflow: (F,) each one's area vector times its offset from the mesh's centre.
    """
    edges, ascends = _edges(faces)
    if np.diff(np.sort(2 * edges + ascends)).all():  # Neighbours that agree run along their edge in opposite ways.
        return faces if outflow.sum() >= 0 else faces[:, ::-1].copy()
    order = edges.argsort()
    alone = np.diff(edges[order], prepend=-1, append=-1) != 0
    shared = np.flatnonzero(alone[:-2] & ~alone[1:-1] & alone[2:])  # by exactly two triangles
    first = order[shared]
    second = order[shared + 1]
    # Node 2f is triangle f as it is, and 2f + 1 is its reverse. Nodes that agree are linked, so a piece has two sides.
    starts = 2 * (first // 3)
    ends = 2 * (second // 3) + (ascends[first] == ascends[second])
    sides = _components(2 * len(faces), np.append(starts, starts ^ 1), np.append(ends, ends ^ 1))
    side_outflow = np.bincount(sides, np.column_stack([outflow, -outflow]).ravel())
    return np.where(side_outflow[sides[::2], None] < 0, faces[:, ::-1], faces)


def refined(vertices: np.ndarray, faces: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The same surface with `count` vertices, by halving its longest edges."""
    while len(vertices) < count:
        ends = np.stack([faces, faces[:, [1, 2, 0]]]).reshape(2, -1)
        _, first, edge = np.unique(_edges(faces)[0], return_index=True, return_inverse=True)
        by_length = np.linalg.norm(np.diff(vertices[ends[:, first]], axis=0)[0], axis=1).argsort()
        rank = by_length.argsort()[edge].reshape(-1, 3)
        # An edge is halved only if it is the longest of all its triangles, so that none is cut twice in a round.
        outranked = rank[rank < rank.max(1, keepdims=True)]
        chosen = np.setdiff1d(np.arange(len(first) // 2, len(first)), outranked)[len(vertices) - count :]
        cut, corner = np.isin(rank, chosen).nonzero()
        middle = len(vertices) + np.searchsorted(chosen, rank[cut, corner])
        start, end, apex = (faces[cut, (corner + step) % 3] for step in range(3))
        halves = [np.column_stack([start, middle, apex]), np.column_stack([middle, end, apex])]
        faces = np.vstack([np.delete(faces, cut, axis=0), *halves])
        vertices = np.vstack([vertices, vertices[ends[:, first[by_length[chosen]]]].mean(0)])
    return vertices, faces
