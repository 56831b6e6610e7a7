"""Prepares a data set before training starts, so that a bad file costs no hours."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from teeth_ops.errors import InputError, input_errors
from teeth_ops.io.files import staged
from teeth_ops.pictures.sheet import sheet

Prepared = TypeVar("Prepared")

MOST_SHOWN = 200
SHEET_WIDTH = 2200  # pixels


def prepare_cases(names: Sequence[str], prepare: Callable[[str], Prepared]) -> list[Prepared]:
    """`prepare` of every case. All the cases that cannot be used are named in one error."""
    cases, problems = [], []
    for name in tqdm(names, "preparing", unit="case", mininterval=2, delay=1):
        try:
            with input_errors():
                cases.append(prepare(name))
        except InputError as error:
            problems.append(f"{name}: {error}")
    if problems:
        raise InputError(f"{len(problems)} of {len(names)} cases cannot be used:\n" + "\n".join(problems))
    return cases


def check_cases(names: Sequence[str], look: Callable[[str], list[np.ndarray]], path: Path) -> None:
    """`look` at every case, and write a contact sheet of the first good ones, also if others are bad."""
    shown: list[tuple[str, np.ndarray]] = []

    def look_and_keep(name: str) -> None:
        shown.append((name, np.hstack(look(name))))
        del shown[MOST_SHOWN:]

    try:
        prepare_cases(names, look_and_keep)
    except InputError as error:
        raise InputError(f"{error}\nThe others are shown in {path}" if shown else str(error)) from None
    finally:
        if shown:
            across = SHEET_WIDTH // max(picture.shape[1] for _, picture in shown)
            with staged(path) as draft:
                sheet([shown[start : start + across] for start in range(0, len(shown), across)]).save(draft)
