"""Tells files by their content."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path

from teeth_ops.io.files import existing, visible

DIGITS = 16  # hexadecimal: among a million cases, two share a fingerprint once in 40 million data sets
GLIMPSE = 65_536  # bytes from the middle of a file. Two scans or meshes hardly ever have these in common.

Files = tuple[Path, ...]


def file_digest(file: Path) -> str:
    """Stands for a file's content. Unlike its time stamp, that survives a copy."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGITS]


def data_digest(data: object) -> str:
    """Stands for plain data."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:DIGITS]


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for entry in visible(path):
            yield from _files(entry)
    else:
        yield existing(path)


def fingerprint_of(paths: Iterable[Path]) -> str:
    """A short hash of the bytes in these files and folders. Their names, which may be patients', are not in it."""
    return data_digest([file_digest(file) for path in paths for file in _files(path)])


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _glimpse(file: Path) -> int:
    with file.open("rb") as stream:
        stream.seek(_size(file) // 2)
        return hash(stream.read(GLIMPSE))


def _alike(candidates: Iterable[Files], feature: Callable[[Path], Hashable]) -> list[list[Files]]:
    groups = defaultdict(list)
    for files in candidates:
        groups[frozenset(map(feature, files))].append(files)
    return [group for group in groups.values() if len(group) > 1]


def identical(candidates: Iterable[Files]) -> list[list[Files]]:
    """The groups of `candidates` whose files hold the same bytes, under any names. Missing and empty files match none.

    Only those that agree in size and in a `GLIMPSE` are read whole.
    """
    groups = [[files for files in candidates if files and all(map(_size, files))]]
    for feature in (_size, _glimpse, file_digest):
        groups = [alike for group in groups for alike in _alike(group, feature)]
    return groups
