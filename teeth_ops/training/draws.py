"""Batches that depend only on the seed and the step, so that a resumed run sees what an unbroken one would."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from teeth_ops.training.objective import Batch, Source


class Draws(Dataset):
    def __init__(self, source: Source, seed: list[int]) -> None:
        self.source, self.seed = source, seed

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.source(np.random.default_rng([*self.seed, index]))


def batches(source: Source, seed: list[int], size: int, first_step: int = 0, workers: int = 0) -> Iterable[Batch]:
    """Endless batches, from `first_step` on."""
    return DataLoader(Draws(source, seed), size, sampler=itertools.count(first_step * size), num_workers=workers)
