"""Batches that depend only on the seed and the step, so that a resumed run sees what an unbroken one would."""

import itertools
import multiprocessing
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from teeth_ops.training.objective import Batch, Source

# Elsewhere a worker imports the user's script again, and gets its own copy of all the data.
FORKS = sys.platform == "linux"


class Draws(Dataset):
    def __init__(self, source: Source, seed: list[int]) -> None:
        self.source, self.seed = source, seed

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.source(np.random.default_rng([*self.seed, index]))


def batches(source: Source, seed: list[int], size: int, first_step: int = 0, workers: int = 0) -> Iterable[Batch]:
    """Endless batches, from `first_step` on."""
    numbers, start = itertools.count(first_step * size), "fork" if workers and FORKS else None
    return DataLoader(Draws(source, seed), size, sampler=numbers, num_workers=workers, multiprocessing_context=start)


@contextmanager
def shared_threads(workers: int | None) -> Iterator[int]:
    """The number of workers. With None, half of PyTorch's threads make way for workers until the block ends."""
    threads = torch.get_num_threads()
    spared = threads // 2 if workers is None and FORKS and not multiprocessing.current_process().daemon else 0
    torch.set_num_threads(threads - spared)
    try:
        yield workers or spared
    finally:
        torch.set_num_threads(threads)
