"""Finds the scan in a practice's DICOM export, among its scouts, screenshots, reports and viewer program."""

import filecmp
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from teeth_ops.errors import InputError
from teeth_ops.io.dicom import Series, Slice, grouped, read_slices
from teeth_ops.io.files import visible

MAX_ENTRIES = 20_000  # An export has a few thousand files and folders, and each header takes a millisecond.
FEW_SLICES = 10  # A series with fewer is a set of previews, if there is a deeper one.
MAX_LISTED = 8


def _files_under(folder: Path, deep: bool = True) -> list[Path]:
    files: list[Path] = []
    folders = [folder]
    seen = {folder.resolve()}
    while folders:
        for entry in visible(folders.pop()):
            if not entry.is_dir():
                files.append(entry)
            elif deep and entry.resolve() not in seen and os.access(entry, os.R_OK):  # Links may lead in a circle.
                seen.add(entry.resolve())
                folders.append(entry)
        if len(files) + len(seen) > MAX_ENTRIES:
            raise InputError(f"{folder}: expected one scan's export, found more than {MAX_ENTRIES:,} files in it")
    return files


def _depth(slices: list[Slice]) -> int:
    return len({part.position for part in slices})


def _without_copies(slices: list[Slice]) -> list[Slice]:
    kept = []
    for first, *others in grouped(slices, lambda part: (part.position, part.frame)):
        kept += [first, *(part for part in others if not filecmp.cmp(first.file, part.file, shallow=False))]
    return kept


def _volumes(slices: list[Slice]) -> list[list[Slice]]:
    """Slices of one layout as one volume, or as several where an anonymiser has given two scans the same series id."""
    distinct = _without_copies(slices)
    if _depth(distinct) == len(distinct):
        return [distinct]
    is_multi_frame = any(part.frame for part in distinct)
    return grouped(distinct, lambda part: part.file if is_multi_frame else part.file.parent)


def _series_among(files: Iterable[Path]) -> list[Series]:
    slices = [part for file in files for part in read_slices(file)]
    volumes = [volume for group in grouped(slices, lambda part: part.layout) for volume in _volumes(group)]
    deep = [volume for volume in volumes if _depth(volume) >= FEW_SLICES]
    return [Series(volume) for volume in deep or volumes if _depth(volume) > 1]


def _listed(candidates: list[Series], folder: Path) -> str:
    """Each by what to pass for it: its folder, or one of its files if that folder holds another."""
    firsts = [series.files[0] for series in candidates]
    holders = Counter(parent for file in firsts for parent in file.parents)
    lines = [
        f"{(file.parent if holders[file.parent] == 1 else file).relative_to(folder)} "
        f"({' x '.join(map(str, series.shape))})"
        for file, series in zip(firsts, candidates, strict=True)
    ]
    return ", ".join(sorted(lines)[:MAX_LISTED] + ["..."] * (len(lines) > MAX_LISTED))


def _only_series(folder: Path) -> Series:
    files = _files_under(folder)
    candidates = _series_among(files)
    if not candidates:
        raise InputError(
            f"{folder}: expected a 3D DICOM series with its pixel spacing and slice positions, "
            f"found none among {len(files)} files"
        )
    if len(candidates) > 1:
        raise InputError(
            f"{folder}: expected one 3D DICOM series, found {len(candidates)}; "
            f"give one of these as the image: {_listed(candidates, folder)}"
        )
    return candidates[0]


def find_series(path: Path) -> Series:
    """The 3D series that `path` stands for.

    Args:
        path: A folder with one such series at any depth, its DICOMDIR, a multi-frame file, or one slice of a series.
    """
    if path.is_dir():
        return _only_series(path)
    if path.name.upper() == "DICOMDIR":
        return _only_series(path.parent)
    slices = read_slices(path)
    if len(slices) == 1:
        beside = (part for file in _files_under(path.parent, deep=False) for part in read_slices(file))
        slices = _without_copies([part for part in beside if part.layout == slices[0].layout])
    if _depth(slices) < 2:
        raise InputError(
            f"{path}: expected a 3D DICOM image, or a slice of one, with its pixel spacing and slice positions or "
            "thickness; found a single picture, or a damaged or other file"
        )
    return Series(slices)
