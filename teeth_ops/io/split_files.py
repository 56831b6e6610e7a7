"""Reads a split file, or nnU-Net's `splits_final.json`, as the parts of a data set's cases."""

import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from teeth_ops.errors import InputError
from teeth_ops.io.case_ids import CaseIds, some, spelling_key
from teeth_ops.io.files import read_json
from teeth_ops.io.parts import most_held_out, part_named

#: The part of each case that it lists.
Fold = dict[str, str]

EXPECTED = 'expected {"train": [ids], "val": [ids], "test": [ids]}, or a list of such folds'

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitFile:
    """A split file, in the names of a data set's cases.

    Args:
        folds: One, or those of a cross-validation.
        spelled: The cases whose own ids are in the first fold. The others were named by a patient or a short form.
        exhaustive: Whether it has nnU-Net's form, in which a case that is not listed does not train.
    """

    folds: list[Fold]
    spelled: set[str]
    exhaustive: bool


def _joined(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON object in which a key that is written twice keeps both of its lists."""
    content: dict[str, Any] = {}
    for key, value in entries:
        both_lists = isinstance(content.get(key), list) and isinstance(value, list)
        content[key] = content[key] + value if both_lists else value
    return content


def read_lists(path: Path) -> Any:
    """The content of a JSON file that lists cases."""
    if path.is_dir():
        raise InputError(f"{path}: expected a JSON file, found a folder")
    read_json(path)  # It words the errors.
    return json.loads(path.read_bytes(), object_pairs_hook=_joined)


def _written_id(entry: Any, path: Path) -> str:
    if isinstance(entry, dict):  # a datalist's row
        entry = next((value for key, value in entry.items() if key.lower() in ("image", "id", "case", "name")), entry)
    if isinstance(entry, list) and len(entry) == 1:
        entry = entry[0]
    if isinstance(entry, bool) or not isinstance(entry, str | int | float):
        raise InputError(f"{path}: expected a case's id, found {json.dumps(entry)[:60]}")
    return str(entry)


def _written_parts(fold: Any, path: Path) -> list[tuple[str, str]]:
    """Each id of one fold with its part. Remarks such as `"seed": 1` are passed over."""
    if not isinstance(fold, dict) or not any(map(part_named, fold)):
        raise InputError(f"{path}: {EXPECTED}, found {json.dumps(fold)[:60]}")
    written = []
    for key, entries in fold.items():
        part = part_named(key)
        if part and isinstance(entries, list):
            written += [(_written_id(entry, path), part) for entry in entries]
        elif isinstance(entries, list) or (part and entries and not _is_remark(entries, part, fold)):
            raise InputError(f'{path}: {EXPECTED}, found "{key}": {json.dumps(entries)[:40]}')
    return written


def _is_remark(value: Any, part: str, fold: dict[str, Any]) -> bool:
    """Whether `value` only describes a part, as `numTest` and `val_ratio` do, and is not meant as its ids."""
    has_list = any(part_named(key) == part and isinstance(entries, list) for key, entries in fold.items())
    return has_list or (isinstance(value, float) and value < 1 and any(isinstance(ids, list) for ids in fold.values()))


def assign(fold: Fold, case: str, part: str, path: Path) -> None:
    """Put `case` in `part`. A case that both trains and is held out is a mistake that only its author can settle."""
    earlier = fold.get(case, part)
    if earlier != part and "train" in (earlier, part):
        raise InputError(f"{path}: expected each case in one list, found {case} in {earlier} and {part}")
    fold[case] = most_held_out(earlier, part) or part


def _matched(written: list[tuple[str, str]], ids: CaseIds, patients: Mapping[str, str], path: Path) -> Fold:
    cases_of: dict[str, list[str]] = {}
    for case, patient in patients.items():
        cases_of.setdefault(spelling_key(patient), []).append(case)
    fold: Fold = {}
    unknown = []
    for text, part in written:
        names = ids.spelled(text)
        if len(names) > 1:
            raise InputError(f"{path}: expected {text} to name one case, found {some(names)}")
        for name in names:
            assign(fold, name, part, path)
        if not names:
            unknown.append((text, part))

    spelled = set(fold)
    absent = []
    for text, part in unknown:
        names = cases_of.get(spelling_key(text), [])
        if not names:
            names, plain = ids.shortened(text, spelled)
            if names and not plain and part != "train":
                raise InputError(f"{path}: expected a case's id, found {text}; does it mean {some(names)}?")
            names = names if plain else []
            for name in spelled.intersection(names) if part != "train" else ():
                assign(fold, name, part, path)
        for name in names:
            fold[name] = most_held_out(fold.get(name), part) or part
        if not names and part != "train":
            absent.append(text)
    if absent and set(fold.values()) <= {"train"} and len(fold) < len(ids.names):
        example = next(name for name in ids.names if name not in fold)
        raise InputError(f"{path}: expected held-out ids such as {example}, found only unknown ones: {some(absent)}")
    if absent:
        log.warning("%s: these held-out ids match no case: %s", path, ", ".join(absent))
    return fold


def read_split(path: Path, cases: Collection[str], patients: Mapping[str, str] | None = None) -> SplitFile:
    """The folds of a split file, with its ids matched to a data set's.

    Args:
        path: JSON with lists of ids by part, or with a list or a dictionary of such folds.
        cases: The names of the data set's cases.
        patients: The patient of each case, if known. An id that is no case's may then be a patient's.
    """
    content = read_lists(path)
    if isinstance(content, dict) and all(isinstance(fold, dict) for fold in content.values()):
        content = list(content.values())  # {"fold_0": {...}, ...}
    if content == []:
        raise InputError(f"{path}: {EXPECTED}, found no fold")
    ids = CaseIds(cases)
    written = [_written_parts(fold, path) for fold in (content if isinstance(content, list) else [content])]
    folds = [_matched(entries, ids, patients or {}, path) for entries in written]
    if not all(folds):
        raise InputError(f"{path}: expected ids such as {next(iter(cases))}, found none of the data set's")
    spelled = {name for text, _ in written[0] for name in ids.spelled(text)}
    return SplitFile(folds, spelled, exhaustive=isinstance(content, list) and "train" in folds[0].values())
