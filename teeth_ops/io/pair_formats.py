"""The four formats in which a pair is written."""

from pathlib import Path

from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.io.arrays import write_arrays
from teeth_ops.io.jaws import write_jaw
from teeth_ops.io.meshes import write_mesh

FORMATS = ("ply", "stl", "npz", "zenodo")


def write_pair(folder: Path, pre: Dentition, post: Dentition, format: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if format == "npz":
        return write_arrays(folder / "pair.npz", pre, post)
    for name, state in zip(("ori", "final") if format == "zenodo" else ("pre", "post"), (pre, post), strict=True):
        (folder / name).mkdir()
        if format == "zenodo":
            for letter in "UL":
                write_jaw(folder / name / f"{letter}_{name.title()}.stl", state.jaw(upper=letter == "U"))
        else:
            for fdi in state.numbers:
                write_mesh(folder / name / f"{fdi}.{format}", state[fdi])
