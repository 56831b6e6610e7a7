"""Writes volumes as the DICOM files that scanners export."""

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, EnhancedCTImageStorage, ExplicitVRLittleEndian, generate_uid

PATIENT = {"PatientName": "Zebedee^Q", "PatientID": "PID99871", "PatientBirthDate": "19990203"}


def item(**fields):
    dataset = Dataset()
    for name, value in fields.items():
        setattr(dataset, name, value)
    return dataset


def decimals(numbers):
    return [f"{number:.6f}" for number in numbers]


def save(path, planes=None, kind=CTImageStorage, **fields):
    """One file, with (frames, rows, columns) `planes` as 16-bit pixels."""
    dataset = item(SOPClassUID=kind, SOPInstanceUID=generate_uid(), Modality="CT", **PATIENT)
    if planes is not None:
        pixels = {"Rows": planes.shape[1], "Columns": planes.shape[2], "PixelData": planes.astype("<i2").tobytes()}
        pixels |= {"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelRepresentation": 1}
        pixels |= {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
        dataset.update(item(**pixels, **({"NumberOfFrames": len(planes)} if len(planes) > 1 else {})))
    dataset.update(item(**fields))
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=ExplicitVRLittleEndian))
    dataset.is_little_endian = True
    dataset.is_implicit_VR = False
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, write_like_original=False)
    return path


def geometry(affine, z):
    """The fields of slice `z` of a volume with this RAS affine."""
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    return {
        "PixelSpacing": decimals(spacing[::-1]),
        "ImageOrientationPatient": decimals((lps[:3, :2] / spacing).T.ravel()),
        "ImagePositionPatient": decimals((lps @ (0, 0, z, 1))[:3]),
    }


def save_series(folder, values, affine, series="1.2.3.1", prefix="IM", fields=lambda z: {}):
    """A file a slice, with no extension and with names out of order."""
    return [
        save(
            folder / f"{prefix}{997 * z % 1000}",
            values.T[z : z + 1],
            **{"SeriesInstanceUID": series} | geometry(affine, z) | fields(z),
        )
        for z in range(values.shape[2])
    ]


def save_enhanced(path, values, affine, order=None, kind=EnhancedCTImageStorage, rescale=lambda z: (1, 0)):
    """One file whose frames, the slices in `order`, each have a position and a rescaling."""
    order = list(order or range(values.shape[2]))
    first = geometry(affine, 0)
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=first["PixelSpacing"], SliceThickness=2.5)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=first["ImageOrientationPatient"])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=geometry(affine, z)["ImagePositionPatient"])],
            PixelValueTransformationSequence=[item(RescaleSlope=rescale(z)[0], RescaleIntercept=rescale(z)[1])],
        )
        for z in order
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    return save(path, values.T[order], kind, SeriesInstanceUID="1.2.3.1", **groups)
