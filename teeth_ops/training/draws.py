"""Batches that depend only on the seed and the step, so that a resumed run sees what an unbroken one would."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from teeth_ops.parallel import can_fork, fewer_threads
from teeth_ops.training.objective import Batch, Source


class Draws(Dataset):
    def __init__(self, source: Source, seed: list[int]) -> None:
        self.source, self.seed = source, seed

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.source(np.random.default_rng([*self.seed, index]))


def batches(source: Source, seed: list[int], size: int, first_step: int = 0, workers: int = 0) -> Iterable[Batch]:
    """Endless batches, from `first_step` on."""
    numbers, start = itertools.count(first_step * size), "fork" if workers and can_fork() else None
    return DataLoader(Draws(source, seed), size, sampler=numbers, num_workers=workers, multiprocessing_context=start)


@contextmanager
def shared_threads(workers: int | None) -> Iterator[int]:
    """The number of workers. With None, half of PyTorch's threads make way for workers until the block ends."""
    threads = torch.get_num_threads()
    spared = threads // 2 if workers is None and can_fork() else 0
    with fewer_threads(threads - spared):
        yield workers or spared
