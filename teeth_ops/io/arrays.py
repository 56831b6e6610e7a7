"""One pair as an `.npz` file, in the layout that tooth arrangement networks read."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from teeth_ops.anatomy.dentition import Dentition, Pair
from teeth_ops.anatomy.numbering import ARRAY_ORDER
from teeth_ops.errors import InputError
from teeth_ops.io.meshes import MAX_BYTES, as_tooth


def write_arrays(path: Path, pre: Dentition, post: Dentition) -> None:
    """`mask` marks the teeth that are in both states. `before_mask` adds the extracted ones."""
    count = max(len(tooth.vertices) for tooth in pre.teeth.values())
    arrays: dict[str, np.ndarray] = {}
    for name, state in (("before_pts", pre), ("after_pts", post)):
        arrays[name] = np.zeros((32, count, 3), np.float32)
        for fdi in state.numbers:  # A tooth with fewer vertices than the others repeats its own.
            arrays[name][ARRAY_ORDER.index(fdi)] = np.resize(state[fdi].vertices, (count, 3))
    arrays["mask"], arrays["before_mask"] = (np.isin(ARRAY_ORDER, state.numbers) for state in (post, pre))
    faces = pre[pre.numbers[0]].faces
    if all(np.array_equal(tooth.faces, faces) for tooth in pre.teeth.values()):
        arrays["faces"] = faces.astype(np.int32)
    np.savez(path, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> Pair:
    try:
        with np.load(path) as stored:
            size = sum(entry.file_size for entry in stored.zip.infolist())
            arrays = dict(stored) if size <= MAX_BYTES else None
    except (ValueError, EOFError, TypeError, MemoryError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: expected an .npz file of plain arrays ({error})") from None
    if arrays is None:
        raise InputError(f"{path}: expected at most {MAX_BYTES // 10**6} MB of arrays, found {size // 10**6} MB")
    states = []
    for name, mask_name in (("before_pts", "before_mask"), ("after_pts", "mask")):
        points, mask = arrays.get(name), arrays.get(mask_name, arrays.get("mask"))
        if points is None or mask is None or points.ndim != 3 or points.shape[::2] != (32, 3) or mask.size != 32:
            found = ", ".join(f"{key} {value.shape}" for key, value in arrays.items())
            raise InputError(f"{path}: expected before_pts and after_pts (32, N, 3) and mask (32,), found {found}")
        rows = zip(ARRAY_ORDER, points, mask.ravel(), strict=True)
        teeth = {fdi: as_tooth(row, arrays.get("faces"), f"{path}, tooth {fdi}") for fdi, row, there in rows if there}
        states.append(Dentition(teeth))
    return Pair(*states)
