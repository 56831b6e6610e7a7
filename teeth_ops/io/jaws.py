"""Whole labelled jaws: the orthodontic pairs set's layout, that of Teeth3DS, and VTK files."""

from pathlib import Path

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from teeth_ops.anatomy.dentition import Dentition, Tooth
from teeth_ops.errors import InputError
from teeth_ops.io.files import read_json, visible, write_json
from teeth_ops.io.meshes import SUFFIXES, as_tooth, read_mesh, write_mesh
from teeth_ops.io.vtk_jaws import VTK_SUFFIXES, read_vtk_jaw

MIN_FACES = 30  # fewer are a stray label, not a tooth


def labelled_jaws(path: Path) -> list[Path]:
    """The meshes at or in `path` that have labels."""
    files = visible(path) if path.is_dir() else [path]
    return [
        file for file in files if file.suffix.lower() in VTK_SUFFIXES + SUFFIXES * file.with_suffix(".json").exists()
    ]


def _largest_piece(tooth: Tooth) -> Tooth:
    edges = coo_matrix((np.ones(tooth.faces.size), (tooth.faces.ravel(), np.roll(tooth.faces, 1, axis=1).ravel())))
    edges.resize(len(tooth.vertices), len(tooth.vertices))
    piece = connected_components(edges, directed=False)[1][tooth.faces[:, 0]]
    return tooth.part(piece == np.bincount(piece).argmax())


def _read_labels(path: Path, vertices: np.ndarray) -> np.ndarray:
    content = read_json(path)
    try:
        if "segmentation" in content:
            labels, tree = np.zeros(len(vertices), int), cKDTree(vertices)
            for number, tooth in content["segmentation"].items():
                distance, index = tree.query(np.reshape(tooth["vertices"], (-1, 3)))
                if len(distance) and np.median(distance) > 0.5:
                    raise InputError(
                        f"{path}: expected points on its mesh, found tooth {number} {np.median(distance):.1f} mm off"
                    )
                labels[index] = int(number)
        else:
            labels = np.array(content["labels"], int)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f'{path}: expected "labels" for each vertex or face, or a "segmentation" by tooth') from None
    return labels


def _face_labels(path: Path, labels: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    if len(labels) == len(vertices):
        corners = labels[faces]
        return np.where((corners == corners[:, :1]).all(1), corners[:, 0], 0)
    if len(labels) != len(faces):
        raise InputError(f"{path}: expected {len(vertices)} vertex or {len(faces)} face labels, found {len(labels)}")
    return labels


def read_jaw(path: Path) -> dict[int, Tooth]:
    """The teeth by their numbers in the file, without gum or stray faces."""
    if path.suffix.lower() in VTK_SUFFIXES:
        vertices, faces, labels = read_vtk_jaw(path)
    else:
        vertices, faces = read_mesh(path)
        labels = _read_labels(path.with_suffix(".json"), vertices)
    jaw, labels = Tooth(vertices, faces), _face_labels(path, labels, vertices, faces)
    numbers, counts = np.unique(labels[labels > 0], return_counts=True)
    pieces = {int(number): _largest_piece(jaw.part(labels == number)) for number in numbers[counts >= MIN_FACES]}
    return {
        number: as_tooth(tooth.vertices, tooth.faces, f"{path}, tooth {number}") for number, tooth in pieces.items()
    }


def write_jaw(path: Path, jaw: Dentition) -> None:
    """One STL file, and beside it each tooth's vertices as JSON."""
    teeth = [jaw[fdi] for fdi in jaw.numbers]
    starts = np.cumsum([0] + [len(tooth.vertices) for tooth in teeth])
    faces = np.concatenate([tooth.faces + start for tooth, start in zip(teeth, starts, strict=False)])
    write_mesh(path, Tooth(np.concatenate([tooth.vertices for tooth in teeth]), faces))
    segmentation = {str(fdi): {"vertices": jaw[fdi].vertices.round(5).tolist()} for fdi in jaw.numbers}
    write_json(path.with_suffix(".json"), {"segmentation": segmentation}, indent=None)
