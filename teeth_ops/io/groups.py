"""Reads the table that says which cases are one patient's."""

import csv
import io
import re
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path

from teeth_ops.errors import InputError
from teeth_ops.io.case_ids import CaseIds, cleaned, some, spelling_key
from teeth_ops.io.files import existing
from teeth_ops.io.parts import words_in

Row = list[str]

_PERSON = r"(?:patient|pat|pt|subject|subj|participant|person|individual)s?"
#: Headings of a column of patients, without spaces. An id is trusted before a name, which two people may share.
PATIENT_HEADINGS = (
    re.compile(rf"(?:id)?{_PERSON}(?:id|uid|no|nr|num|number|code|key)?|pid|mrn"),
    re.compile(rf"{_PERSON}name"),
)
#: Words in the heading of a column that describes a case, and so does not name its patient.
DESCRIPTIONS = {"age", "sex", "gender", "date", "birth", "dob", "year", "split", "fold", "class", "diagnosis", "notes"}


def _rows(path: Path) -> list[Row]:
    """The rows with more than one cell filled, under the separator that gives the most of them."""
    try:
        text = existing(path).read_text("utf-8-sig")
        tables = [list(csv.reader(io.StringIO(text), delimiter=sign, skipinitialspace=True)) for sign in "\t;,|"]
    except (UnicodeDecodeError, csv.Error, IsADirectoryError):
        raise InputError(f"{path}: expected a table as UTF-8 text; save it as CSV UTF-8") from None
    filled = ([row for row in table if sum(bool(cell.strip()) for cell in row) > 1] for table in tables)
    return [[cleaned(cell) for cell in row] for row in max(filled, key=len)]


def _patient_rank(heading: str) -> int | None:
    joined = "".join(words_in(heading))
    return next((rank for rank, pattern in enumerate(PATIENT_HEADINGS) if pattern.fullmatch(joined)), None)


def _cases_in(column: Row, ids: CaseIds) -> list[list[str]]:
    """The cases that each cell plainly means."""
    spelled = [ids.spelled(cell) for cell in column]
    taken = {names[0] for names in spelled if len(names) == 1}
    meant = []
    for cell, names in zip(column, spelled, strict=True):
        found, plain = (names, len(names) == 1) if names else ids.shortened(cell, taken)
        meant.append([name for name in found if plain and (names or name not in taken)])
    return meant


def _case_column(columns: list[Row], ids: CaseIds) -> int:
    """The column that names the most cases, and does so the most literally."""

    def fit(index: int) -> tuple[int, bool, int, bool]:
        column = columns[index]
        named = {name for names in _cases_in(column, ids) for name in names}
        of_patients = any(_patient_rank(cell) is not None for cell in column)
        return len(named), not of_patients, len(ids.names.keys() & column), bool(column[0])

    return max(range(len(columns)), key=fit)


def _patient_columns(columns: list[Row], first_case: int) -> list[Row]:
    """Those of `columns` that may hold the patients. Headings are in the rows above `first_case`."""
    for rank in range(len(PATIENT_HEADINGS)):
        if headed := [column for column in columns if rank in map(_patient_rank, column[:first_case])]:
            return headed
    if len(columns) > 1 or any(DESCRIPTIONS.intersection(words_in(cell)) for cell in columns[0][:first_case]):
        return []
    return columns


def read_groups(path: Path, cases: Collection[str]) -> dict[str, str]:
    """The patient of each case that a CSV table lists.

    Args:
        path: A table with a column of cases, and one other or one that is headed `patient` or `subject`.
        cases: The names to look for. Rows about other cases are passed over.
    """
    ids = CaseIds(cases)
    columns = [list(column) for column in zip_longest(*_rows(path), fillvalue="") if any(column)]
    if len(columns) < 2:
        raise InputError(f"{path}: expected a column of cases and one of patients, found fewer than two columns")
    meant = _cases_in(columns.pop(_case_column(columns, ids)), ids)
    if not any(meant):
        raise InputError(f"{path}: expected a column of cases such as {next(iter(cases))}, found none")
    first_case = next(row for row, names in enumerate(meant) if names)
    candidates = _patient_columns(columns, first_case)
    if len(candidates) != 1:
        found = some([column[0] for column in candidates or columns])
        raise InputError(f"{path}: expected one column that is headed patient, beside the cases; found {found}")
    groups: dict[str, str] = {}
    for names, patient in zip(meant, candidates[0], strict=True):
        for name in names if patient else ():
            if spelling_key(groups.setdefault(name, patient)) != spelling_key(patient):
                raise InputError(f"{path}: expected one patient for case {name}, found {groups[name]} and {patient}")
    return groups
