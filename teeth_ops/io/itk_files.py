"""Opening a file with ITK, and where ITK takes it to lie."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


@contextmanager
def itk_reader(file: Path, image_io: str = "") -> Iterator[sitk.ImageFileReader]:
    """A reader that has read the header. `image_io` is ITK's name for the format, which saves it trying each."""
    with ExitStack() as stack:
        name = os.fsencode(file).decode(errors="ignore")
        if name != str(file):  # A name that is not UTF-8, as from a Windows archive, makes SimpleITK end the process.
            link = Path(stack.enter_context(TemporaryDirectory())) / f"link{Path(name).name}"
            link.symlink_to(file.absolute())
            name = str(link)
        reader = sitk.ImageFileReader()
        reader.SetImageIO(image_io)
        reader.SetFileName(name)
        reader.ReadImageInformation()
        yield reader


def itk_affine(file: Path) -> np.ndarray:
    """From the file's voxel indices to RAS millimetres."""
    with itk_reader(file) as header:
        sides = header.GetDimension()
        affine = np.eye(4)
        affine[:3, :3] = np.reshape(header.GetDirection(), (sides, sides))[:3, :3] * header.GetSpacing()[:3]
        affine[:3, 3] = header.GetOrigin()[:3]
    return LPS_TO_RAS @ affine
