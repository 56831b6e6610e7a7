"""Runs a function or a program in a process of its own, and finds its peak memory.

This loads no large library, as a child would inherit that as its peak.
"""

import importlib
import os
import resource
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from typing import Any

import psutil


@contextmanager
def _sampling() -> Iterator[list[float]]:
    """The GB of all descendants together, twice a second. The system knows only the largest one's peak."""
    totals, finished = [0.0], threading.Event()

    def sample() -> None:
        while not finished.wait(0.5):
            with suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                totals.append(sum(process.memory_full_info().pss for process in processes) / 2**30)

    threading.Thread(target=sample).start()
    try:
        yield totals
    finally:
        finished.set()


def _call(module: str, function: str, *arguments: Any) -> tuple[Any, float]:
    result = getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def alone(*call: Any) -> tuple[Any, float]:
    """The result and peak GB of a module's function with its arguments."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, _sampling() as totals:
        result, peak = pool.submit(_call, *call).result()
    return result, max(peak, *totals)


def timed(words: list[str], **variables: str) -> tuple[float, float]:
    """A program's seconds and peak GB, with these environment variables."""
    with _sampling() as totals:
        start = time.perf_counter()
        program = subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | variables)
        _, status, usage = os.wait4(program.pid, 0)
    if status:
        raise RuntimeError(f"{words} failed")
    return time.perf_counter() - start, max(usage.ru_maxrss / 2**20, *totals)
