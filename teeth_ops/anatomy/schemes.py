"""Tells numberings apart by anatomy: their ids overlap, but only the right one puts the teeth on an arch."""

from collections.abc import Mapping

import numpy as np

from teeth_ops.anatomy.frame import arch_misfit
from teeth_ops.anatomy.numbering import NUMBERINGS, is_upper, listed
from teeth_ops.errors import AmbiguousSchemeError, InputError

MAX_MISFIT = 7.0  # mm
MARGIN = 1.5  # mm by which the best numbering must beat the next


def numbering_misfit(centres: Mapping[int, np.ndarray]) -> float:
    """How far the worse jaw is from an arch, for centres by FDI number. The jaws may lie anywhere."""
    jaws = [[fdi for fdi in centres if is_upper(fdi) == upper] for upper in (True, False)]
    return max(arch_misfit(jaw, np.array([centres[fdi] for fdi in jaw])) for jaw in jaws if jaw)


def fitting_scheme(centres: Mapping[int, np.ndarray], source: str) -> str:
    """The numbering that explains teeth with these ids and centres."""
    misfits = {
        name: numbering_misfit({numbering[number]: centre for number, centre in centres.items()})
        for name, numbering in NUMBERINGS.items()
        if centres.keys() <= numbering.keys()
    }
    return best_scheme(misfits, f"{source} (ids {listed(centres)})")


def best_scheme(misfits: Mapping[str, float], source: str) -> str:
    best = min(misfits.values(), default=np.inf)
    if best > MAX_MISFIT:
        raise InputError(f"{source}: expected numbered teeth on an arch, found no label scheme that puts them on one")
    close = [name for name, misfit in misfits.items() if misfit < best + MARGIN]
    if len(close) > 1:
        raise AmbiguousSchemeError(f"{source}: the ids could be {' or '.join(close)}; say which with --label-scheme")
    return close[0]
