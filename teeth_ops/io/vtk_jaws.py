"""Labelled jaws in VTK's formats, as MeshSegNet and 3D Slicer's dental tools write them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.anatomy.mesh_numbering import Schemes, numbered
from teeth_ops.anatomy.numbering import LOWER_ARCH, NUMBERINGS, UPPER_ARCH
from teeth_ops.errors import AmbiguousSchemeError, InputError
from teeth_ops.io.jaws import teeth_of_jaw

UNIVERSAL_ARRAYS = ("UniversalID", "Universal_ID", "PredictedID")
UNIVERSAL_GUM = 33
#: A `Label` array counts along either jaw from the right: MeshSegNet from the second molar, other tools from the third.
COUNTS: Mapping[str, Schemes] = {
    jaw: {f"{jaw} 1-14": dict(enumerate(arch[1:15], start=1)), f"{jaw} 1-16": dict(enumerate(arch, start=1))}
    for jaw, arch in (("upper", UPPER_ARCH), ("lower", LOWER_ARCH))
}


def _read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray, str, np.ndarray]:
    """Vertices, triangles, and the name and values of the array of labels."""
    try:
        from vtkmodules import vtkCommonCore, vtkFiltersCore, vtkIOLegacy, vtkIOXML
        from vtkmodules.util.numpy_support import vtk_to_numpy
    except ImportError:
        raise InputError(f"{path}: VTK files need the vtk package; run: pip install vtk") from None
    vtkCommonCore.vtkLogger.SetStderrVerbosity(vtkCommonCore.vtkLogger.VERBOSITY_OFF)
    reader = vtkIOXML.vtkXMLPolyDataReader() if path.suffix.lower() == ".vtp" else vtkIOLegacy.vtkPolyDataReader()
    reader.SetFileName(str(path))
    triangles = vtkFiltersCore.vtkTriangleFilter()
    triangles.SetInputConnection(reader.GetOutputPort())
    triangles.Update()
    mesh = triangles.GetOutput()
    if not mesh.GetNumberOfPolys():
        raise InputError(f"{path}: expected a mesh, found an empty or damaged file")
    vertices = vtk_to_numpy(mesh.GetPoints().GetData()).astype(float)
    faces = vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3).copy()
    for name in (*UNIVERSAL_ARRAYS, "Label"):
        if array := mesh.GetPointData().GetArray(name) or mesh.GetCellData().GetArray(name):
            return vertices, faces, name, vtk_to_numpy(array).astype(float).ravel()
    raise InputError(f"{path}: expected an array Label, {' or '.join(UNIVERSAL_ARRAYS)}, found none")


def read_vtk_jaw(path: Path, schemes: Schemes, jaw: str | None) -> Dentition:
    """The teeth in a VTK file.

    Args:
        path: A `.vtp` or `.vtk` file.
        schemes: What a `Label` array may hold, besides a count along the arch.
        jaw: `upper` or `lower`, if the file's name says so. Otherwise the teeth's widths have to show it.
    """
    vertices, faces, array, labels = _read_arrays(path)
    if array in UNIVERSAL_ARRAYS:
        teeth = teeth_of_jaw(path, vertices, faces, np.where(labels == UNIVERSAL_GUM, 0, labels))
        return numbered(teeth, {"universal": NUMBERINGS["universal"]}, str(path))
    counts = COUNTS[jaw] if jaw else {**COUNTS["upper"], **COUNTS["lower"]}
    try:
        return numbered(teeth_of_jaw(path, vertices, faces, labels), {**counts, **schemes}, str(path))
    except AmbiguousSchemeError as error:
        advice = "store Universal numbers as UniversalID" if jaw else "put upper or lower in the file's name"
        raise InputError(f"{str(error).rpartition(';')[0]}; {advice}") from None
