"""3D Slicer's `.seg.nrrd`: cropped, perhaps in layers, and with meaning in the segments' names, not their values."""

from pathlib import Path

import numpy as np

from teeth_ops.anatomy import rigid
from teeth_ops.anatomy.names import number_in, tissue_named, tooth_named
from teeth_ops.anatomy.numbering import NUMBERINGS
from teeth_ops.anatomy.schemes import fitting_scheme
from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike
from teeth_ops.io.volumes import Volume, read_layers


def is_segmentation(path: PathLike) -> bool:
    return str(path).lower().endswith(".seg.nrrd")


def read_segmentation(path: Path, numbering: str | None) -> Volume:
    """As a label map in the `fdi` scheme. `numbering` is that of names such as "tooth 14"."""
    layers, grid, header = read_layers(path)
    segments = {}
    for key in [key.removesuffix("Name") for key in header if key.startswith("Segment") and key.endswith("_Name")]:
        layer = layers[..., int(header.get(f"{key}Layer", 0))]
        mask = layer == int(header.get(f"{key}LabelValue", 1))
        if mask.any():
            segments[header[f"{key}Name"]] = np.nonzero(mask)
    numbered = {
        name: number_in(name)
        for name in segments
        if not (tooth_named(name) or tissue_named(name) or name.startswith("Segment_"))
    }
    centres = {
        number: rigid.apply(grid.affine, np.mean(segments[name], axis=1)) for name, number in numbered.items() if number
    }
    table = NUMBERINGS[numbering or fitting_scheme(centres, str(path))] if centres else {}
    values = {
        name: tooth_named(name) or tissue_named(name) or table.get(numbered.get(name) or 0, 0) for name in segments
    }
    if max(values.values(), default=0) <= 10:
        raise InputError(
            f"{path}: expected a segment a tooth, named like 36 or lower left first molar; "
            f"found {', '.join(segments) or 'none'}"
        )
    labels = np.zeros(grid.shape, np.uint8)
    for name in sorted(segments, key=values.__getitem__):  # Teeth go over the jaws that hold them.
        labels[segments[name]] = values[name]
    return Volume(labels, grid)
