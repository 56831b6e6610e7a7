"""Training samples, drawn from prepared cases."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from teeth_ops.networks.style_transformer import move_teeth

Prepared = dict[str, Any]

NOT_THIRD_MOLAR = torch.arange(32) % 8 < 7


class RandomCase:
    """These `keys` of one case."""

    def __init__(self, cases: Sequence[Prepared], keys: tuple[str, ...]) -> None:
        self.cases, self.keys = cases, keys

    def __call__(self, rng: np.random.Generator) -> Prepared:
        case = self.cases[int(rng.integers(len(self.cases)))]
        return {key: case[key] for key in self.keys}


def _motions(case: Prepared) -> tuple[torch.Tensor, torch.Tensor]:
    """Each tooth's rotation about its centroid, and its shift, from post to pre."""
    start, end = case["post"].mean(1, keepdim=True), case["pre"].mean(1, keepdim=True)
    u, _, vt = torch.linalg.svd((case["pre"] - end).mT @ (case["post"] - start))
    u[..., 2] *= torch.det(u @ vt).sign()[:, None]
    return u @ vt, (end - start)[:, 0]


def _mostly(rng: np.random.Generator) -> torch.Tensor:
    """A (32,) mask that now and then lacks a few teeth."""
    return torch.from_numpy(rng.random(32) > 0.08 * (rng.random() < 0.15))


class StyledPairs:
    """A pair, and a style that shows its malocclusion.

    The paper's style is the pair's own untreated state, which a network can copy. In a share `borrowed` of the
    samples the style is someone else's teeth under this pair's motions, at times with teeth or a measure withheld.
    """

    def __init__(self, cases: Sequence[Prepared], borrowed: float) -> None:
        self.cases, self.borrowed = cases, borrowed
        self.motions = [_motions(case) for case in cases]
        self.alike = defaultdict(list)
        for case in cases:
            self.alike[self._pattern(case)].append(case)

    @staticmethod
    def _pattern(case: Prepared) -> bytes:
        return case["post_mask"][NOT_THIRD_MOLAR].numpy().tobytes()

    def __call__(self, rng: np.random.Generator) -> Prepared:
        number = int(rng.integers(len(self.cases)))
        case = self.cases[number]
        mask, bite = case["pre_mask"] & case["post_mask"], torch.tensor(case["pre_bite"])
        style, style_mask = case["pre"], mask
        if rng.random() < self.borrowed:
            donors = self.alike[self._pattern(case)]
            donor = donors[rng.integers(len(donors))]
            style = move_teeth(donor["post"], *self.motions[number])
            style_mask, mask = mask & donor["post_mask"] & _mostly(rng), mask & _mostly(rng)
            bite = bite.where(torch.from_numpy(rng.random(3) > 0.05), torch.nan)
        sample = {key: case[key] for key in ("pre", "post", "pre_normals", "post_normals")}
        return sample | {"mask": mask, "bite": bite, "style": style, "style_mask": style_mask}
