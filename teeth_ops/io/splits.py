"""Which cases train, which validate and which are held out."""

import csv
import hashlib
from collections.abc import Mapping
from itertools import zip_longest
from pathlib import Path

from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike, existing, read_json

PARTS = ("train", "val", "test")
ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def part_named(name: str) -> str | None:
    """The part that a folder or key of this name stands for."""
    part = ALIASES.get(name.lower(), name.lower())
    return part if part in PARTS else None


def _read_split(path: Path) -> dict[str, str]:
    content = read_json(path)
    content = content[0] if isinstance(content, list) and content else content  # nnU-Net lists its folds.
    if not isinstance(content, dict) or not all(
        part_named(key) and isinstance(ids, list) for key, ids in content.items()
    ):
        raise InputError(f'{path}: expected {{"train": [ids], "val": [ids], "test": [ids]}}')
    return {str(case): str(part_named(key)) for key, ids in content.items() for case in ids}


def _read_groups(path: Path, cases: list[str]) -> dict[str, str]:
    try:
        text = existing(path).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: expected UTF-8 text; save it as CSV UTF-8") from None
    rows = [row for row in csv.reader(text.splitlines(), delimiter=max(",;\t", key=text.count)) if len(row) > 1]
    columns = [[cell.strip() for cell in column] for column in zip_longest(*rows, fillvalue="") if any(column)]
    ids = max(columns, key=lambda column: len(set(column) & set(cases)), default=[])
    others = [column for column in columns if column is not ids]
    patients = others if len(others) == 1 else [column for column in others if "patient" in column[0].lower()]
    if len(patients) != 1:
        raise InputError(f"{path}: expected a column of cases, and one other or one that is headed patient")
    groups = {case: patient for case, patient in zip(ids, patients[0], strict=True) if patient}
    if unlisted := [case for case in cases if case not in groups]:
        raise InputError(f"{path}: expected a patient for every case, found none for {', '.join(unlisted[:5])}")
    return groups


def split_cases(
    own: Mapping[str, str | None],
    split: PathLike | None = None,
    groups: PathLike | None = None,
    sources: Mapping[str, str] | None = None,
    hold_out: bool = True,
) -> dict[str, list[str]]:
    """The case ids of each part.

    `own` maps each case to the part that its data set puts it in, if any; a `split` file replaces that. Cases of one
    patient (`groups`) or made from one case (`sources`) stay together. A tenth of the patients validate if none are
    named for it, and with `hold_out` another tenth is held out if the set has no split at all.
    """
    sources = sources or {}
    given = _read_split(Path(split)) if split else {case: part for case, part in own.items() if part}
    if split and not given.keys() & own.keys():
        raise InputError(f"{split}: expected ids such as {next(iter(own))}, found none of the data set's")
    patients = _read_groups(Path(groups), [case for case in own if case not in sources]) if groups else {}
    patient = {case: patients.get(sources.get(case, case), sources.get(case, case)) for case in own}
    side: dict[str, str] = {}
    for case in own:  # A patient who is on two sides goes to the later one, so that nothing leaks into training.
        side[patient[case]] = max(side.get(patient[case], "train"), given.get(case, "train"), key=PARTS.index)
    spare = sorted(
        (name for name in side if side[name] == "train"), key=lambda name: hashlib.sha256(name.encode()).digest()
    )
    tenth = min(max(len(spare) // 10, 1), 100)
    for part in ("val", "test"):
        if (
            part not in side.values()
            and (part == "val" or (hold_out and not given))
            and len(spare) > (2 if part == "val" else 8)
        ):
            side |= dict.fromkeys(spare[:tenth], part)
            spare = spare[tenth:]
    parts = {part: [case for case in own if side[patient[case]] == part] for part in PARTS}
    if not parts["train"]:
        raise InputError("expected at least one training case, found all of them held out")
    return parts
