"""Recognises the outputs of version 0.3.0, which kept no ledger, by their records."""

import gzip
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from teeth_ops.runtime.outputs import Unlisted

VERSION = "0.3.0"
#: What that version put in the header of a NIfTI and of a PLY file.
MARKS = {".gz": b"synthetic, teeth-ops 0.3.0", ".ply": b"comment https://github.com/mikedh/trimesh"}


def old_record(path: Path) -> dict[str, Any]:
    """The record at `path` if that version wrote it, and otherwise an empty one."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("teeth_ops_version") == VERSION else {}


def is_old_file(path: Path) -> bool:
    """Whether a file that a record names is there, and starts as that version started its kind of file.

    A file that another program has saved since then usually starts otherwise.
    """
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as stream:
            start = stream.read(256)
    except (OSError, EOFError, zlib.error):
        return False
    if path.suffix == ".png":  # pixels straight after the header, at the fastest compression
        return start[37:43] == b"IDAT\x78\x01"
    return MARKS.get(path.suffix, b"") in start


def old_files(folder: Path, names: Iterable[str]) -> list[Unlisted]:
    """Those of the files `names` in `folder` that pass `is_old_file`."""
    return [Unlisted(name) for name in names if is_old_file(folder / name)]
