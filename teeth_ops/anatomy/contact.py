"""Moves crowns as little as it can, as rigid bodies, until they meet their goals and none is inside another.

Each step finds the contacts, makes every condition linear in the six freedoms of each tooth, and projects onto
them all (Hildreth's method).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numba
import numpy as np

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.anatomy.frame import fit_frame
from teeth_ops.anatomy.numbering import arch_index, is_upper, position
from teeth_ops.anatomy.star import distance_fields, field_distance

MAX_STEP = 0.7  # mm; beyond it the linear model of a contact is poor
NEAR = 0.45  # mm; closer surfaces may meet within a step
FAR = 3.0  # mm; farther ones are not measured
TOUCH = 0.04  # mm; the gap left between teeth that touch
TOLERANCE = 0.025  # mm of penetration at which a dentition is settled
LEVER = 9.0  # mm; a turn of 1 radian costs as much as a shift this long
PATCHES = 8  # contacts kept for each side of a pair of teeth
GIVE = 0.01  # goals are springs, so that contacts win where both cannot be met


class Goal(NamedTuple):
    """The sum over `terms` (tooth, point, direction) of the point's travel along the direction is in a range.

    A tooth appears in at most one term.
    """

    terms: Sequence[tuple[int, np.ndarray, np.ndarray]]
    low: float
    high: float


#: Given the gaps between teeth (FDI pairs, both ways round), the pairs that must touch.
Touching = Callable[[dict[tuple[int, int], float]], list[tuple[int, int]]]


@numba.njit(cache=True, fastmath=True)
def _find_contacts(
    probes: np.ndarray,
    starts: np.ndarray,
    radii: np.ndarray,
    squeezes: np.ndarray,
    planes: np.ndarray,
    turns: np.ndarray,
    centres: np.ndarray,
) -> np.ndarray:
    """Rows of (tooth a, tooth b, gap, point on a, normal of b): a's nearest point to b in each patch."""
    count = len(radii)
    rows = np.empty((count * count * PATCHES, 9))
    used = 0
    best, where, cells = np.empty(PATCHES), np.zeros(PATCHES, np.int64), np.zeros(PATCHES, np.int64)
    for a in range(count):
        for b in range(count):
            apart = np.sqrt(((centres[a] - centres[b]) ** 2).sum())
            if a == b or apart > radii[a] + radii[b] + NEAR:
                continue
            m, t = turns[b].T @ turns[a], turns[b].T @ (centres[a] - centres[b])
            squeeze, table = squeezes[b], planes[b]
            best[:] = FAR
            limit = (radii[b] + NEAR) ** 2
            for i in range(starts[a], starts[a + 1]):
                px, py, pz = probes[i, 0], probes[i, 1], probes[i, 2]
                x = m[0, 0] * px + m[0, 1] * py + m[0, 2] * pz + t[0]
                y = m[1, 0] * px + m[1, 1] * py + m[1, 2] * pz + t[1]
                z = m[2, 0] * px + m[2, 1] * py + m[2, 2] * pz + t[2]
                if x * x + y * y + z * z < limit:
                    gap, cell = field_distance(squeeze, table, x, y, z)
                    patch = (int(px / 1.5 + 64) + 3 * int(py / 1.5 + 64) + 2 * int(pz / 1.5 + 64)) % PATCHES
                    if gap < best[patch]:
                        best[patch], where[patch], cells[patch] = gap, i, cell
            least = best.min()
            for patch in range(PATCHES):
                if best[patch] < NEAR or best[patch] == least < FAR:
                    rows[used, 0], rows[used, 1], rows[used, 2] = a, b, best[patch]
                    for k in range(3):
                        rows[used, 3 + k], rows[used, 6 + k] = centres[a, k], 0
                        for j in range(3):
                            rows[used, 3 + k] += turns[a, k, j] * probes[where[patch], j]
                            rows[used, 6 + k] += turns[b, k, j] * table[cells[patch], j]
                    used += 1
    return rows[:used]


@numba.njit(cache=True, fastmath=True)
def _project(rows: np.ndarray, effects: np.ndarray, low: np.ndarray, high: np.ndarray, give: np.ndarray) -> np.ndarray:
    """The least motion with `low <= rows @ motion <= high`; `effects` is the motion of a unit force on each row."""
    motion, forces = np.zeros(rows.shape[1], np.float32), np.zeros(len(rows))
    response = (rows * effects).sum(axis=1) + give
    for _ in range(40):
        for i in range(len(rows)):
            value = np.float32(0)
            for j in range(len(motion)):
                value += rows[i, j] * motion[j]
            free = value - (response[i] - give[i]) * forces[i]
            force = (min(max(free, low[i]), high[i]) - free) / response[i]
            if force != forces[i]:
                change = np.float32(force - forces[i])
                for j in range(len(motion)):
                    motion[j] += change * effects[i, j]
                forces[i] = force
    return motion


def _mobility(numbers: list[int]) -> np.ndarray:
    """How a force on one tooth moves all (6T, 6T). Neighbours follow it, so that an arch bends and does not step."""
    place = np.array([arch_index(fdi) + 100 * is_upper(fdi) for fdi in numbers])
    apart = np.abs(place[:, None] - place)
    follow = 0.3 * (apart == 0) + 0.7 * np.exp(-0.5 * (apart / 2) ** 2) + 0.3 * (apart < 50)
    shifts, turns = np.diag([1, 1, 1, 0, 0, 0]), np.diag([0, 0, 0, 1, 1, 1]) / LEVER**2
    return (np.kron(follow, shifts) + np.kron(np.eye(len(numbers)), turns)).astype(np.float32)


class ContactSolver:
    """Settles any rigid arrangement of one set of crowns. Building it costs more than a step, so keep it."""

    def __init__(self, crowns: Dentition) -> None:
        self.crowns = crowns
        self.fields = distance_fields([crowns[fdi] for fdi in crowns.numbers])

    def settle(
        self,
        dentition: Dentition,
        goals: Callable[[Dentition], list[Goal]] = lambda _: [],
        touching: Touching = lambda _: [],
        steps: int = 10,
    ) -> Dentition:
        """Pursue the goals for `steps`, then remove what penetration is left. The result is in the arch frame.

        `goals` is shown the incisors and canines as they stand at each step.
        """
        numbers = dentition.numbers
        chosen = [self.crowns.numbers.index(fdi) for fdi in numbers]
        crowns = self.crowns.only(numbers)
        origins, squeezes, planes = (table[chosen] for table in self.fields)
        probes = [crowns[fdi].surface[0] - origin for fdi, origin in zip(numbers, origins, strict=True)]
        shapes = (
            np.concatenate(probes),
            np.cumsum([0, *map(len, probes)]),
            np.array([rigid.norm(cloud).max() for cloud in probes]),
            squeezes,
            planes,
        )
        poses = np.array([rigid.fit_rigid(crowns[fdi].vertices[::7], dentition[fdi].vertices[::7]) for fdi in numbers])
        mobility = _mobility(numbers)
        front = crowns.only(fdi for fdi in numbers if position(fdi) <= 3)
        for step in range(steps + 30):
            centres = np.einsum("tij,tj->ti", poses[:, :3, :3], origins) + poses[:, :3, 3]
            frame = fit_frame(numbers, np.einsum("tij,tj->ti", poses[:, :3, :3], crowns.centroids()) + poses[:, :3, 3])
            poses, centres = frame @ poses, rigid.apply(frame, centres)
            contacts = _find_contacts(*shapes, np.ascontiguousarray(poses[:, :3, :3]), centres)
            if step >= steps and contacts[:, 2].min(initial=0) > -TOLERANCE:
                break
            wanted = goals(front.moved(dict(zip(numbers, poses, strict=True)))) if step < steps else []
            system = _conditions(numbers, centres, contacts, wanted, touching if step < steps else lambda _: [])
            motion = _project(system[0], system[0] @ mobility, *system[1:]).reshape(-1, 6).astype(float)
            travel = np.linalg.norm(motion * (1, 1, 1, 4, 4, 4), axis=1).max()
            motion *= min(1, 2 * MAX_STEP / (travel + 1e-9))
            poses = rigid.about(centres, rigid.turn(np.degrees(motion[:, 3:])), motion[:, :3]) @ poses
        return replace(crowns.moved(dict(zip(numbers, poses, strict=True))), bite_estimated=dentition.bite_estimated)


def _conditions(
    numbers: list[int], centres: np.ndarray, contacts: np.ndarray, goals: list[Goal], touching: Touching
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Goals, then contacts, as `low <= rows @ motion <= high`, with each row's give."""
    contacts = contacts[np.argsort(-contacts[:, 2])]
    a, b, gaps = contacts[:, 0].astype(int), contacts[:, 1].astype(int), contacts[:, 2]
    nearest = {}  # The least gap comes last, and so stays.
    for row, (i, j) in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
        nearest[numbers[i], numbers[j]] = nearest[numbers[j], numbers[i]] = row
    pulled = [nearest[pair] for pair in touching({pair: gaps[row] for pair, row in nearest.items()})]
    order = np.concatenate([pulled, np.flatnonzero(gaps < NEAR)]).astype(int)

    terms = [
        (row, numbers.index(fdi), *point, *way) for row, goal in enumerate(goals) for fdi, point, way in goal.terms
    ]
    lines = len(goals) + np.arange(len(order))
    table = np.vstack(
        [
            np.reshape(terms, (-1, 8)),
            np.column_stack([lines, a[order], contacts[order, 3:]]),
            np.column_stack([lines, b[order], contacts[order, 3:6], -contacts[order, 6:]]),
        ]
    )
    line, tooth, ways = table[:, 0].astype(int), table[:, 1].astype(int), table[:, 5:]
    rows = np.zeros((len(goals) + len(order), len(numbers), 6), np.float32)
    rows[line, tooth] = np.hstack([ways, np.cross(table[:, 2:5] - centres[tooth], ways)])

    apart = len(order) - len(pulled)
    low: list[Any] = [[goal.low for goal in goals], np.full(len(pulled), -1e3), -gaps[order[len(pulled) :]]]
    high: list[Any] = [[goal.high for goal in goals], TOUCH - gaps[pulled], np.full(apart, 1e3)]
    give = [np.full(len(goals) + len(pulled), GIVE), np.full(apart, 1e-4)]
    return (
        rows.reshape(len(rows), 6 * len(numbers)),
        np.minimum(np.concatenate(low), MAX_STEP),
        np.maximum(np.concatenate(high), -MAX_STEP),
        np.concatenate(give),
    )
