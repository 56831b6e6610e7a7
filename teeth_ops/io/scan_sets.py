"""Finds the scans and label maps of a data set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike, existing, read_json, visible
from teeth_ops.io.splits import part_named
from teeth_ops.io.volumes import SUFFIXES

# (images, labels) folders in lower case, and the part that they stand for
FOLDERS = (
    ("imagestr", "labelstr", None),
    ("imagests", "labelsts", "test"),
    ("images", "labels", None),
    ("image", "label", None),
)


@dataclass(frozen=True)
class ScanFiles:
    name: str
    image: Path
    labels: Path
    part: str | None = None
    source: str | None = None  # the case that this one was made from


def _stem(file: Path) -> str:
    return file.name[
        : -len(next((suffix for suffix in SUFFIXES if file.name.lower().endswith(suffix)), file.suffix)) or None
    ]


def _volumes(folder: Path) -> dict[str, Path]:
    return {_stem(file).removesuffix("_0000"): file for file in visible(folder) if file.name.lower().endswith(SUFFIXES)}


def _in_folder(folder: Path, part: str | None) -> list[ScanFiles]:
    entries = {entry.name.lower(): entry for entry in visible(folder)}
    if "image.nii.gz" in entries and "labels.nii.gz" in entries:  # what `cbct edit` and `cbct generate` write
        return [ScanFiles(folder.name, entries["image.nii.gz"], entries["labels.nii.gz"], part)]
    cases = []
    for image_name, label_name, own_part in FOLDERS:
        if image_name in entries and label_name in entries:
            images, labels = _volumes(entries[image_name]), _volumes(entries[label_name])
            if alone := [
                str(file) for name, file in (images | labels).items() if name not in images or name not in labels
            ]:
                raise InputError(
                    f"expected an image and a label map of the same name, found alone: {', '.join(alone[:10])}"
                )
            cases += [ScanFiles(name, file, labels[name], own_part or part) for name, file in images.items()]
    return cases


def _in_datalist(path: Path) -> list[ScanFiles]:
    content = read_json(path)
    lists = (
        {key: rows for key, rows in content.items() if part_named(key) and isinstance(rows, list)}
        if isinstance(content, dict)
        else {}
    )
    rows = [
        (key, row)
        for key in lists
        for row in lists[key]
        if isinstance(row, dict) and isinstance(row.get("image"), str) and "label" in row
    ]
    return [
        ScanFiles(_stem(Path(row["image"])), path.parent / row["image"], path.parent / row["label"], part_named(key))
        for key, row in rows
    ]


def find_scans(path: PathLike) -> list[ScanFiles]:
    root = existing(path)
    if root.is_dir():
        inner = (
            case for entry in visible(root) if entry.is_dir() for case in _in_folder(entry, part_named(entry.name))
        )
        cases = _in_folder(root, None) or list(inner)
    else:
        cases = _in_datalist(root)
    if not cases:
        raise InputError(
            f"{root}: expected imagesTr and labelsTr, images and labels, or a MONAI datalist; found no labelled scan"
        )
    if len({case.name for case in cases}) < len(cases):
        raise InputError(f"{root}: expected each case's name once, found one in two places")
    sources = read_json(root / "dataset.json").get("sources", {}) if (root / "dataset.json").exists() else {}
    folds = read_json(root / "splits_final.json") if (root / "splits_final.json").exists() else [{}]
    parts = {name: part for part, names in folds[0].items() for name in names}
    return [replace(case, part=case.part or parts.get(case.name), source=sources.get(case.name)) for case in cases]


def sources_of(cases: Iterable[ScanFiles]) -> dict[str, str]:
    return {case.name: case.source for case in cases if case.source}
