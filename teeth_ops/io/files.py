"""Writing that never leaves half a file, and never replaces earlier work unasked."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from teeth_ops.errors import InputError

PathLike = str | os.PathLike[str]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A hidden path to write a file or a folder at. It takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{state}-{path.name}") for state in ("draft", "old"))
    remove(draft)
    try:
        yield draft
        if path.is_dir():  # A rename cannot replace a folder.
            remove(old)
            path.rename(old)
        draft.replace(path)
    finally:
        remove(draft)
    remove(old)


@contextmanager
def staged_together(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A hidden folder to write the files `names` in. They move to `folder` only once all are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=folder) as draft:
        yield Path(draft)
        remove(folder / names[-1])  # The last file vouches for the others, so it must not outlive them.
        for name in names:
            (Path(draft) / name).replace(folder / name)


def claim(targets: Iterable[Path], overwrite: bool, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse to write `targets` if that would destroy an input, or an earlier result without `overwrite`."""
    sources = [Path(source).resolve() for source in inputs if source is not None]
    for target in targets:
        if not next(folder for folder in target.absolute().parents if folder.exists()).is_dir():
            raise InputError(f"{target.parent}: expected a folder to write in, found a file")
        if target.exists() and any(source.is_relative_to(target.resolve()) for source in sources):
            raise InputError(f"{target}: this is, or holds, an input of the job; choose another output folder")
        if target.exists() and not overwrite:
            raise InputError(f"{target}: an earlier result is in the way; choose another folder or pass --overwrite")


def existing(path: PathLike) -> Path:
    if not Path(path).exists():
        raise InputError(f"{path}: expected a file or folder, found nothing")
    return Path(path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(existing(path).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: expected JSON, found text that is not ({error})") from None


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    with staged(path) as draft:
        draft.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n")


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without the hidden ones that macOS and unfinished jobs leave."""
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
