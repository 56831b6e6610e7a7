"""Finds the scans and label maps of a data set, and what it says about their parts and patients."""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path

from teeth_ops.errors import InputError
from teeth_ops.io.case_ids import CHANNEL, some
from teeth_ops.io.case_records import recorded_patient
from teeth_ops.io.datalists import labelled_rows, volume_stem
from teeth_ops.io.files import PathLike, existing, visible
from teeth_ops.io.parts import most_held_out, part_named
from teeth_ops.io.set_descriptions import DESCRIPTION, in_numbered_folds, with_folds, with_listed_parts, with_origins
from teeth_ops.io.splits import Member
from teeth_ops.io.volumes import SUFFIXES

STATES = ("pre", "post")  # the folders of one patient's two scans
RECORDS = "records"  # the folder that marks an output of `cbct augment`
EDIT_RECORD = "edit.json"  # the file that marks an output of `cbct edit`
DEEPEST = 4  # folders between a set and a case, as in site/test/0001/pre
#: What may stand beside `images` in a folder's name, other than the name of a part.
QUALIFIERS = {"": None, "tr": None, "ts": "test", "va": "val"}


class ScanFiles(Member):
    """A case whose `paths` are its image and its label map, and then any files of voxels that those point to."""

    @property
    def image(self) -> Path:
        return self.paths[0]

    @property
    def labels(self) -> Path:
        return self.paths[1]


@dataclass(frozen=True)
class _Search:
    """Walks through a data set's folders, other than `ignored` and what jobs have made from the set."""

    ignored: Path | None

    def cases_under(self, folder: Path, part: str | None, depth: int = 0, strays: int = 1) -> list[ScanFiles]:
        """Folders named for a part are always entered, and `strays` levels of others where there is no case yet."""
        cases = _in_folder(folder, part)
        holds_cases = bool(cases)
        augmented = []
        for entry in filter(Path.is_dir, visible(folder) if depth < DEEPEST else []):
            if entry.resolve() == self.ignored or (holds_cases and (entry / EDIT_RECORD).is_file()):
                continue
            inner = []
            if named := part_named(entry.name):
                inner = self.cases_under(entry, most_held_out(part, named), depth + 1, max(strays, 1))
            elif entry.name.lower() in STATES and _is_one_scan(entry):
                name = f"{folder.name}_{entry.name}" if depth else entry.name
                inner = [replace(case, name=name) for case in _in_folder(entry, part)]
            elif strays and not holds_cases:
                inner = self.cases_under(entry, part, depth + 1, strays - 1)
            if (entry / RECORDS).is_dir():
                augmented.append(inner)
            else:
                cases += inner
        names = {case.name for case in cases}
        for inner in augmented:  # One that repeats the set's own cases was made from it, and is no part of it.
            cases += inner if names.isdisjoint(case.name for case in inner) else []
        return with_folds(with_listed_parts(with_origins(cases, folder), folder), folder) if cases else []


def _voxel_files(volume: Path) -> tuple[Path, ...]:
    """The file itself, unless it is only a header."""
    if volume.suffix.lower() != ".mhd":
        return (volume,)
    return tuple(filter(Path.exists, map(volume.with_suffix, (".raw", ".zraw"))))


def _paths(image: Path, labels: Path) -> tuple[Path, ...]:
    return image, labels, *(file for volume in (image, labels) for file in _voxel_files(volume) if file != volume)


def _is_one_scan(folder: Path) -> bool:
    """Whether it holds what `cbct edit` and `cbct generate` write."""
    return {"image.nii.gz", "labels.nii.gz"} <= {entry.name.lower() for entry in visible(folder)}


def _volumes(folder: Path) -> dict[str, Path]:
    files = [file for file in visible(folder) if file.name.lower().endswith(SUFFIXES)]
    volumes = {volume_stem(file).removesuffix(CHANNEL): file for file in files}
    if twice := set(files).difference(volumes.values()):
        raise InputError(f"{folder}: expected each case's name once, found a second volume beside {min(twice).name}")
    return volumes


def _paired(image_folder: Path, label_folder: Path, part: str | None) -> list[ScanFiles]:
    """The volumes of one name in these folders, and in their subfolders that are named for parts."""
    images = _volumes(image_folder)
    labels = _volumes(label_folder)
    for name in images.keys() - labels.keys():  # The image `x_0000_0000` belongs to the label map `x_0000`.
        if name.removesuffix(CHANNEL) in labels.keys() - images.keys():
            labels[name] = labels.pop(name.removesuffix(CHANNEL))
    alone = [str(file) for name, file in (images | labels).items() if name not in images or name not in labels]
    if alone and (labels or part != "test"):
        raise InputError(f"expected an image and a label map of the same name, found alone: {some(alone, 10)}")
    cases = [ScanFiles(name, _paths(file, labels[name]), part) for name, file in images.items() if name in labels]
    for entry in visible(image_folder):
        if (named := part_named(entry.name)) and entry.is_dir() and (label_folder / entry.name).is_dir():
            cases += _paired(entry, label_folder / entry.name, most_held_out(part, named))
    return cases


def _in_folder(folder: Path, part: str | None) -> list[ScanFiles]:
    entries = {entry.name.lower(): entry for entry in visible(folder)}
    cases = []
    for name, images in entries.items():
        label_names = (re.sub("images?", word, name) for word in ("labels", "label"))
        labels = next((entries[other] for other in label_names if other != name and other in entries), None)
        qualifier = re.sub("images?", " ", name).strip(" _-")
        if labels and images.is_dir() and labels.is_dir() and (qualifier in QUALIFIERS or part_named(qualifier)):
            cases += _paired(images, labels, most_held_out(part, QUALIFIERS.get(qualifier), part_named(qualifier)))
    if not cases and _is_one_scan(folder):
        paths = (entries["image.nii.gz"], entries["labels.nii.gz"])
        return [ScanFiles(folder.name, paths, part, patient=_patient_of(paths[0]))]
    return sorted(cases, key=lambda case: case.part == "test")


def _in_datalist(path: Path) -> list[ScanFiles]:
    rows = labelled_rows(path)
    cases = [
        ScanFiles(name, _paths(row.image, row.labels), row.part, patient=_patient_of(row.image))
        for name, row in rows
        if row.labels
    ]
    for folder in {case.labels.parent.parent for case in cases}:
        cases = with_origins(cases, folder)
    cases = in_numbered_folds(cases, [row.fold for _, row in rows])
    return with_folds(cases, path.parent) if cases and path.name == DESCRIPTION else cases


def _patient_of(image: Path) -> str | None:
    folder = image.parent
    if folder.name.lower() in STATES and image.name.lower() == "image.nii.gz":
        return recorded_patient(folder.parent) or str(folder.parent)
    return recorded_patient(folder)


def find_scans(path: PathLike, ignored: PathLike | None = None) -> list[ScanFiles]:
    """The labelled scans of a data set.

    Args:
        path: A folder in one of the layouts of docs/data.md, or a MONAI datalist.
        ignored: A folder inside it that is not to be searched.
    """
    root = existing(path)
    search = _Search(None if ignored is None else Path(ignored).resolve())
    cases = search.cases_under(root, None) if root.is_dir() else _in_datalist(root)
    if not cases and root.name == DESCRIPTION:  # nnU-Net 2 lists no cases in it.
        cases = search.cases_under(root.parent, None)
    if not cases:
        raise InputError(
            f"{root}: expected imagesTr and labelsTr, images and labels, or a MONAI datalist; found no labelled scan"
        )
    by_name: dict[str, ScanFiles] = {}
    for case in cases:
        if (first := by_name.setdefault(case.name, case)) is not case:
            raise InputError(f"{root}: expected each case's name once, found {first.image} and {case.image}")
    return [replace(case, source=_source_of(case, by_name), recordings=(_voxel_files(case.image),)) for case in cases]


def _source_of(case: ScanFiles, names: Container[str]) -> str | None:
    if case.source:  # In a datalist, names end in the channel.
        return case.source + CHANNEL if case.source not in names and case.source + CHANNEL in names else case.source
    # Copies that were moved away from their dataset.json still have the names that `cbct augment` gave them.
    source = re.sub(rf"_aug\d{{3,}}(?=({CHANNEL})?$)", "", case.name)
    return source if source != case.name and source in names else None
