"""What the `dataset.json` and `splits_final.json` in a folder of scans say about its cases."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teeth_ops.errors import InputError
from teeth_ops.io.case_ids import CaseIds
from teeth_ops.io.datalists import read_rows, volume_stem
from teeth_ops.io.files import read_json
from teeth_ops.io.parts import most_held_out
from teeth_ops.io.split_files import read_split

if TYPE_CHECKING:
    from teeth_ops.io.scan_sets import ScanFiles

DESCRIPTION = "dataset.json"
FOLDS_FILE = "splits_final.json"


def read_description(folder: Path) -> dict[str, Any]:
    """The `dataset.json` of a folder, or nothing if it has none."""
    path = folder / DESCRIPTION
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected a JSON object that describes the set, found {str(content)[:40]}")
    return content


def channel_name(folder: Path) -> str | None:
    """What a set calls its images. nnU-Net chooses its normalisation by that: `CT` has one of its own."""
    description = read_description(folder)
    names = description.get("channel_names") or description.get("modality")
    names = list(names.values()) if isinstance(names, dict) else names
    name = names[0] if isinstance(names, list) and names else names
    return name if isinstance(name, str) else None


def with_origins(cases: Sequence["ScanFiles"], folder: Path) -> list["ScanFiles"]:
    """With the sources and patients that `cbct augment` has recorded for the cases in `folder`."""
    description = read_description(folder)

    def recorded(key: str, case: "ScanFiles") -> str | None:
        table = description[key] if isinstance(description.get(key), dict) else {}
        value = table.get(volume_stem(case.labels))
        return value if isinstance(value, str) and case.labels.is_relative_to(folder) else None

    if not description:
        return list(cases)
    return [
        replace(
            case, source=recorded("sources", case) or case.source, patient=recorded("patients", case) or case.patient
        )
        for case in cases
    ]


def with_folds(cases: Sequence["ScanFiles"], folder: Path) -> list["ScanFiles"]:
    """With the parts of nnU-Net's `splits_final.json`. What that leaves out, nnU-Net does not train on."""
    if not (folder / FOLDS_FILE).is_file():
        return list(cases)
    file = read_split(folder / FOLDS_FILE, [case.name for case in cases])
    placed = []
    for case in cases:
        folds = tuple(fold.get(case.name) for fold in file.folds)
        left_out = file.exhaustive and not folds[0] and not case.source and case.part != "val"
        if left_out or "test" in folds:
            placed.append(replace(case, part="test"))
        elif len(folds) == 1:
            placed.append(replace(case, part=most_held_out(case.part, folds[0])))
        else:
            placed.append(replace(case, folds=folds))
    return placed


def with_listed_parts(cases: Sequence["ScanFiles"], folder: Path) -> list["ScanFiles"]:
    """With the parts and folds that the lists in `dataset.json` give to the folder's images, by path or by id."""
    rows = read_rows(folder / DESCRIPTION) if read_description(folder) else []
    if not rows:
        return list(cases)
    ids = CaseIds(case.name for case in cases)
    by_image = {os.path.abspath(case.image): [case.name] for case in cases}
    parts = {case.name: case.part for case in cases}
    folds = {}
    for row in rows:
        by_id = [] if row.image.exists() or row.image.parent != folder else ids.spelled(row.image.name)
        for name in by_image.get(os.path.abspath(row.image), by_id):
            folds[name] = row.fold
            if row.part != "train":  # nnU-Net 1 lists all labelled cases as training, which is no split.
                parts[name] = most_held_out(parts[name], row.part)
    listed = [replace(case, part=parts[case.name]) for case in cases]
    return in_numbered_folds(listed, [folds.get(case.name) for case in cases])


def in_numbered_folds(cases: Sequence["ScanFiles"], own_folds: Sequence[int | None]) -> list["ScanFiles"]:
    """With the folds of a datalist, in which each row has the number of the fold that it validates in."""
    numbers = sorted({number for number in own_folds if number is not None})
    if len(numbers) < 2:
        return list(cases)
    return [
        replace(case, folds=tuple("val" if own == number else "train" for number in numbers))
        for case, own in zip(cases, own_folds, strict=True)
    ]
