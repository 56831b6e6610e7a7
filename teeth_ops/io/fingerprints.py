"""Tells files by their content."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from teeth_ops.io.files import existing, visible

DIGITS = 16  # hexadecimal: among a million cases, two share a fingerprint once in 40 million data sets


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for entry in visible(path):
            yield from _files(entry)
    else:
        yield existing(path)


def fingerprint_of(paths: Iterable[Path]) -> str:
    """A short hash of the bytes in these files and folders. Their names, which may be patients', are not in it."""
    digest = hashlib.sha256()
    for path in paths:
        for file in _files(path):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:DIGITS]


def fingerprint_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:DIGITS]
