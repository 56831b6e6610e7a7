"""Labelled jaws in VTK's formats, as MeshSegNet and 3D Slicer's dental tools write them."""

import re
from pathlib import Path

import numpy as np

from teeth_ops.anatomy.numbering import ARCHES, NUMBERINGS
from teeth_ops.errors import InputError

VTK_SUFFIXES = (".vtp", ".vtk")
UNIVERSAL_ARRAYS = ("UniversalID", "Universal_ID", "PredictedID")


def read_vtk_jaw(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, triangles, and FDI labels for each vertex or triangle."""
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

    if array := next(filter(None, map(mesh.GetPointData().GetArray, UNIVERSAL_ARRAYS)), None):
        table = NUMBERINGS["universal"]
    elif array := mesh.GetCellData().GetArray("Label"):
        # MeshSegNet counts 1 to 14 from the right second molar in both jaws, so only the name tells the jaw.
        words = set(re.split(r"[\W_\d]+", path.stem.lower()))
        jaws = [
            arch
            for arch, names in zip(ARCHES, ({"u", "upper", "maxilla"}, {"l", "lower", "mandible"}), strict=True)
            if words & names
        ]
        if len(jaws) != 1:
            raise InputError(f"{path}: its labels do not say which jaw it is; put upper or lower in the file's name")
        table = dict(enumerate(jaws[0][1:15], start=1))
    else:
        raise InputError(
            f"{path}: expected a cell array Label or a point array {' or '.join(UNIVERSAL_ARRAYS)}, found none"
        )
    ids, index = np.unique(vtk_to_numpy(array).ravel(), return_inverse=True)
    return vertices, faces, np.array([table.get(key, 0) for key in ids])[index]
