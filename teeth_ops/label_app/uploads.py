"""The files that requests bring, and the app's own folder that holds them."""

import re
import time
from pathlib import Path

from teeth_ops.errors import InputError
from teeth_ops.io.files import remove

KEPT = 24 * 3600  # seconds after its last use: a volume that was loaded by hand may be worked on all day


def own_folder(studies: str) -> Path:
    return Path(studies).resolve() / ".teeth-ops"


def self_contained(path: Path) -> Path:
    """Some formats' headers can name any other file on the server as their data."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        with path.open("rb") as file:
            header = file.read(1 << 20).replace(b"\r", b"")
        whole = header.startswith(b"NRRD") and b"\n\n" in header and path.suffix.lower() == ".nrrd"
        if not whole or re.search(rb"(?im)^\s*data ?file\s*:", header.split(b"\n\n")[0]):
            raise InputError(f"{path.name}: expected NIfTI, or NRRD with its data inside")
    return path


def uploaded(folder: Path, name: object) -> Path | None:
    """A request may name any path, but the server puts real uploads and sessions in our own `folder`."""
    path = Path(str(name)).resolve()
    is_ours = path.parent == folder / "uploads" or path.parent.parent == folder / "sessions"
    return self_contained(path) if is_ours and path.is_file() else None


def remove_stale(folder: Path) -> None:
    """Delete the sessions that are no longer used, and the uploads that refused requests have left."""
    for file in [*folder.glob("sessions/*/meta.info"), *folder.glob("uploads/*")]:
        if file.is_file() and file.stat().st_mtime < time.time() - KEPT:
            remove(file if file.parent == folder / "uploads" else file.parent)
