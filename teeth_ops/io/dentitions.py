"""Reads a dentition or a pair from any of the layouts in docs/data.md."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from teeth_ops import options
from teeth_ops.anatomy.dentition import Dentition, Pair, Tooth
from teeth_ops.anatomy.names import number_in
from teeth_ops.anatomy.numbering import NUMBERINGS, listed
from teeth_ops.anatomy.schemes import fitting_scheme
from teeth_ops.errors import InputError
from teeth_ops.io.arrays import read_arrays
from teeth_ops.io.files import PathLike, existing, visible
from teeth_ops.io.jaws import labelled_jaws, read_jaw
from teeth_ops.io.meshes import SUFFIXES, as_tooth, read_mesh
from teeth_ops.io.splits import part_named
from teeth_ops.io.vtk_jaws import VTK_SUFFIXES

# (pre, post) folders of one case
STATE_FOLDERS = (("pre", "post"), ("ori", "final"), ("before", "after"))


def _tooth_files(folder: Path) -> list[Path]:
    return [file for file in visible(folder) if file.suffix.lower() in SUFFIXES and number_in(file.stem)]


def _numbered(teeth: Mapping[int, Tooth], scheme: str | None, source: Path) -> Dentition:
    if scheme is None:
        scheme = fitting_scheme({number: tooth.centroid for number, tooth in teeth.items()}, str(source))
    numbering = NUMBERINGS[options.one_of(scheme, "label scheme", tuple(NUMBERINGS))]
    if unknown := teeth.keys() - numbering.keys():
        raise InputError(f"{source}: expected {scheme} numbers of permanent teeth, found {listed(unknown)}")
    return Dentition({numbering[number]: tooth for number, tooth in teeth.items()})


def _read_teeth(paths: list[Path], scheme: str | None) -> Dentition:
    """One dentition from labelled jaws or a folder of teeth."""
    teeth: dict[int, Tooth] = {}
    jaws = [jaw for path in paths for jaw in labelled_jaws(path)]
    files = jaws or (_tooth_files(paths[0]) if paths[0].is_dir() else [])
    for file in files:
        found = read_jaw(file) if jaws else {number_in(file.stem) or 0: as_tooth(*read_mesh(file), str(file))}
        if twice := found.keys() & teeth.keys():
            raise InputError(f"{file}: expected each tooth once, found a second {listed(twice)}")
        teeth |= found
    if not teeth:
        raise InputError(f"{paths[0]}: expected one mesh a tooth (11.stl, 12.stl, ...), labelled jaws or an .npz pair")
    stated = all(
        file.suffix.lower() in VTK_SUFFIXES or (scheme is None and "fdi" in file.stem.lower()) for file in files
    )
    return _numbered(teeth, "fdi" if stated else scheme, paths[0])


@dataclass(frozen=True)
class Case:
    """One case of a data set. `part` is its place in the set's own split; `paths` are two for jaws kept apart."""

    name: str
    paths: tuple[Path, ...]
    part: str | None = None

    def read(self, scheme: str | None = None) -> Pair:
        """A case with a single state has it as `post`."""
        path = self.paths[0]
        if path.suffix.lower() == ".npz":
            return read_arrays(path)
        if states := _state_folders(path):
            return Pair(*(_read_teeth([folder], scheme) if folder.is_dir() else None for folder in states))
        return Pair(None, _read_teeth(list(self.paths), scheme))

    def state(self, preferred: str, scheme: str | None = None) -> Dentition:
        """The "pre" or "post" state, or the only one there is."""
        pair = self.read(scheme)
        return getattr(pair, preferred) or pair.pre or pair.post  # type: ignore[return-value]


def _state_folders(path: Path) -> tuple[Path, Path] | None:
    pairs = ((path / pre, path / post) for pre, post in STATE_FOLDERS)
    return next((pair for pair in pairs if pair[0].is_dir() or pair[1].is_dir()), None)


def _is_case(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".npz" or bool(labelled_jaws(path))
    return bool(_state_folders(path) or labelled_jaws(path) or _tooth_files(path))


def _cases_under(folder: Path, part: str | None, depth: int) -> list[Case]:
    if (folder / "upper").is_dir() and (folder / "lower").is_dir():  # Teeth3DS keeps a case's jaws apart.
        jaws = [entry for jaw in ("upper", "lower") for entry in visible(folder / jaw) if entry.is_dir()]
        return [
            Case(name, tuple(jaw for jaw in jaws if jaw.name == name), part)
            for name in sorted({jaw.name for jaw in jaws})
        ]
    cases = []
    for entry in visible(folder):
        if entry.is_dir() and not _is_case(entry):
            inner = _cases_under(entry, part_named(entry.name) or part, depth - 1) if depth else []
            # A generated case in the npz format is a folder that holds one file.
            cases += [Case(entry.name, inner[0].paths, part)] if (entry / "pair.npz").exists() and inner else inner
        elif _is_case(entry):
            cases.append(Case(entry.name if entry.is_dir() else entry.stem, (entry,), part))
    return cases


def find_cases(path: PathLike) -> list[Case]:
    """The case at `path`, or all the cases under it."""
    root = existing(path)
    single = _is_case(root) and not (root.is_dir() and any(root.glob("*.npz")))
    cases = [Case(root.stem, (root,))] if single else _cases_under(root, None, 2) if root.is_dir() else []
    if not cases:
        raise InputError(
            f"{root}: expected one mesh a tooth (11.stl, ...), labelled jaws, an .npz pair or a folder of such"
        )
    names, counts = np.unique([case.name for case in cases], return_counts=True)
    if counts.max() > 1:
        raise InputError(f"{root}: expected each case's name once, found {names[counts.argmax()]} in two places")
    return cases


def one_case(path: PathLike) -> Case:
    cases = find_cases(path)
    if len(cases) > 1:
        raise InputError(f"{path}: expected one dentition, found {len(cases)} cases")
    return cases[0]


def read_dentition(path: PathLike, preferred: str = "post", label_scheme: str | None = None) -> Dentition:
    """The one dentition at `path`. Of a pair, the `preferred` state."""
    return one_case(path).state(preferred, label_scheme)


def fingerprint(cases: list[Case]) -> str | None:
    """Stands for these inputs in a record. Their names may be patients'."""
    digest = hashlib.sha256()
    for path in (path for case in cases for path in case.paths):
        for file in filter(Path.is_file, sorted([path, *path.rglob("*")])):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16] if cases else None
