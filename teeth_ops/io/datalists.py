"""Reads a MONAI datalist."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from teeth_ops.errors import InputError
from teeth_ops.io.case_ids import CHANNEL, some
from teeth_ops.io.parts import part_named
from teeth_ops.io.split_files import Fold, assign, read_lists
from teeth_ops.io.volumes import SUFFIXES

IMAGE_KEYS = ("image", "images", "img")
LABEL_KEYS = ("label", "labels", "seg", "segmentation", "mask")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Row:
    """One entry of a list. `fold` is the fold of a cross-validation in which it validates."""

    image: Path
    labels: Path | None
    part: str | None
    fold: int | None


def volume_stem(file: Path) -> str:
    """A volume's name without its suffix, which may be double."""
    suffix = next((suffix for suffix in SUFFIXES if file.name.lower().endswith(suffix)), file.suffix)
    return file.name[: len(file.name) - len(suffix)]


def _file(row: dict[str, Any], keys: tuple[str, ...], datalist: Path) -> Path | None:
    value = next((row[key] for key in keys if row.get(key)), None)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if value is None:
        return None
    if not isinstance(value, str):
        raise InputError(f"{datalist}: expected one path as a row's {keys[0]}, found {str(value)[:80]}")
    file = datalist.parent / value.strip().replace("\\", "/")
    stem = volume_stem(file)
    with_channel = file.with_name(stem + CHANNEL + file.name[len(stem) :])  # nnU-Net 1 lists its images without it.
    return with_channel if not file.exists() and with_channel.exists() else file


def _row(entry: Any, part: str | None, datalist: Path) -> Row:
    row = {key.strip().lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {"image": entry}
    image = _file(row, IMAGE_KEYS, datalist)
    if image is None:
        raise InputError(f'{datalist}: expected rows of {{"image", "label"}}, found {str(entry)[:80]}')
    for key in ("split", "subset", "partition"):
        if key in row and not (part := part_named(str(row[key]))):
            raise InputError(f"{datalist}: expected train, val or test as a row's {key}, found {row[key]}")
    fold = str(row.get("fold")).removesuffix(".0")
    if fold not in ("None", "-1") and not fold.isdecimal():
        raise InputError(f"{datalist}: expected a whole number as a row's fold, found {fold}")
    return Row(image, _file(row, LABEL_KEYS, datalist), part, int(fold) if fold.isdecimal() else None)


def _entries(datalist: Path) -> Iterator[tuple[Any, str | None]]:
    content = read_lists(datalist)
    if isinstance(content, list):
        yield from ((entry, None) for entry in content)
    for key, entries in content.items() if isinstance(content, dict) else ():
        if (part := part_named(key)) and isinstance(entries, list):
            yield from ((entry, part) for entry in entries)


def read_rows(datalist: Path) -> list[Row]:
    """Every row of a datalist's lists, with or without labels."""
    return [_row(entry, part, datalist) for entry, part in _entries(datalist)]


def _names(images: list[Path]) -> list[str]:
    """Each image's stem. Images that share one, such as `p0/ct` and `p1/ct`, are told apart by their folders."""
    folders = defaultdict(list)
    for image in images:
        folders[volume_stem(image)].append(os.path.abspath(image.parent))
    shared = {stem: os.path.commonpath(found) for stem, found in folders.items()}
    return [
        "_".join([*Path(os.path.abspath(image.parent)).relative_to(shared[stem]).parts, stem])
        for image, stem in zip(images, map(volume_stem, images), strict=True)
    ]


def labelled_rows(datalist: Path) -> list[tuple[str, Row]]:
    """The name and the row of each image that has labels. One that is listed twice has the part that holds it out."""
    rows = read_rows(datalist)
    parts: Fold = {}
    by_image: dict[str, Row] = {}
    for row in rows:
        image = os.path.abspath(row.image)
        if row.part:
            assign(parts, image, row.part, datalist)
        if row.labels and (by_image.setdefault(image, row).fold != row.fold):
            raise InputError(f"{datalist}: expected each image in one fold, found {row.image} in two")
    unlabelled = [row.image.name for row in rows if not row.labels and row.part != "test"]
    if unlabelled and by_image:
        log.warning("%s: these rows have no label, and are left out: %s", datalist, some(unlabelled))
    labelled = [Row(row.image, row.labels, parts.get(image), row.fold) for image, row in by_image.items()]
    return list(zip(_names([row.image for row in labelled]), labelled, strict=True))
