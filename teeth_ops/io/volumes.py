"""Volume files. Values are kept as stored, and nothing of a header but its geometry and scaling is carried on."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from teeth_ops import __version__
from teeth_ops.anatomy.grid import Grid
from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike, existing, staged

NIFTI = (".nii.gz", ".nii")
SUFFIXES = (*NIFTI, ".mha", ".mhd", ".seg.nrrd", ".nrrd")
MAX_VOXELS = 1024**3
SPACINGS = (0.02, 3.0)  # mm
DAMAGED: tuple[Any, ...] = (
    *(RuntimeError, OSError, EOFError, ValueError),
    *(zlib.error, isal_zlib.error, ImageFileError, HeaderDataError),
)


@dataclass(frozen=True)
class Volume:
    """Stored `values` on a RAS grid in millimetres. Their meaning is `slope * value + intercept`."""

    values: np.ndarray
    grid: Grid
    slope: float = 1.0
    intercept: float = 0.0


def _check_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 3 or min(shape[:3]) < 2 or max(shape[3:], default=1) > 1:
        raise InputError(f"{path}: expected a 3D volume, found the shape {tuple(shape)}")
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise InputError(f"{path}: expected at most {MAX_VOXELS:,} voxels, found the shape {tuple(shape)}")
    return tuple(shape[:3])


def _read_nifti(path: Path) -> Volume:
    image = nib.load(path, mmap=False)
    shape = _check_shape(path, image.shape)
    to_mm = {"meter": 1000.0, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1.0)
    grid = Grid(np.diag([to_mm, to_mm, to_mm, 1]) @ image.affine, shape)
    stored = image.dataobj
    # nibabel's gzip is half as fast, and holds the volume twice.
    with igzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb") as stream:
        stream.seek(stored.offset)
        values = np.empty(shape[::-1], stored.dtype)
        if sum(stream.readinto(plane.view(np.uint8)) for plane in values) < values.nbytes:
            raise EOFError
        stream.read(1)  # At its end gzip checks what it has read.
    return Volume(values.T, grid, float(stored.slope), float(stored.inter))


def _header(file: str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(file)
    reader.ReadImageInformation()
    return reader


def _dicom_series(folder: Path) -> list[str]:
    series = sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(folder))
    if len(series) != 1:
        raise InputError(f"{folder}: expected a folder with one DICOM series, found {len(series)}")
    files = list(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder), series[0]))
    # ITK would space the slices evenly, whatever is missing between them.
    steps = np.linalg.norm(np.diff([_header(file).GetOrigin() for file in files], axis=0), axis=1)
    if len(steps) and np.ptp(steps) > 0.25 * np.median(steps):
        raise InputError(f"{folder}: expected evenly spaced slices, found some missing or doubled")
    return files


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    except InputError:
        raise
    except DAMAGED:
        raise InputError(
            f"{path}: expected a NIfTI, MHA, NRRD or DICOM volume, found a damaged or other file"
        ) from None


def read_layers(path: Path) -> tuple[np.ndarray, Grid, dict[str, str]]:
    """(X, Y, Z, layers) values, their grid and the header, of anything that ITK reads."""
    with _reading(path):
        files = _dicom_series(path) if path.is_dir() else [str(path)]
        header = _header(files[0])
        shape = _check_shape(path, header.GetSize() if len(files) == 1 else (*header.GetSize()[:2], len(files)))
        image = sitk.ReadImage(files if len(files) > 1 else files[0])
    affine, sides = np.eye(4), image.GetDimension()
    affine[:3, :3] = np.reshape(image.GetDirection(), (sides, sides))[:3, :3] * image.GetSpacing()[:3]
    affine[:3, 3] = image.GetOrigin()[:3]
    values = sitk.GetArrayFromImage(image).reshape(*shape[::-1], -1).transpose(2, 1, 0, 3)
    fields = {key: header.GetMetaData(key) for key in header.GetMetaDataKeys()}
    return values, Grid(np.diag([-1.0, -1, 1, 1]) @ affine, shape), fields


def _read_itk(path: Path) -> Volume:
    values, grid, _ = read_layers(path)
    return Volume(values.reshape(_check_shape(path, values.shape)), grid)


def read_volume(path: PathLike) -> Volume:
    """NIfTI, MHA, NRRD, a DICOM file or a folder with a DICOM series."""
    file = existing(path)
    with _reading(file):
        volume = _read_nifti(file) if file.name.lower().endswith(NIFTI) else _read_itk(file)
    if volume.values.dtype.kind not in "uif" or (
        volume.values.dtype.kind == "f" and not np.isfinite(volume.values).all()
    ):
        raise InputError(f"{file}: expected finite numbers, found NaN, infinity or colours")
    spacing = volume.grid.spacing
    if not (spacing.min() >= SPACINGS[0] and spacing.max() <= SPACINGS[1]):
        raise InputError(
            f"{file}: expected voxels of {SPACINGS[0]} to {SPACINGS[1]} mm, found {spacing.round(4).tolist()}"
        )
    return volume


def write_volume(path: Path, volume: Volume, synthetic: bool = True) -> None:
    """As compressed NIfTI."""
    image = nib.Nifti1Image(volume.values, volume.grid.affine, dtype=volume.values.dtype.newbyteorder("="))
    image.set_qform(volume.grid.affine, "scanner")
    image.set_sform(volume.grid.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_slope_inter(volume.slope, volume.intercept)
    image.header["descrip"] = f"synthetic, teeth-ops {__version__}".encode() if synthetic else b""
    with staged(path) as draft, draft.open("wb") as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        image.to_stream(stream)
