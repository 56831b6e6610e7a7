"""The one 3D series of a practice's export is found, and anything else gets one message."""

import os
import shutil
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import PATIENT, geometry, save, save_enhanced, save_series
from pydicom.uid import BasicTextSRStorage, MediaStorageDirectoryStorage, SecondaryCaptureImageStorage

from teeth_ops import InputError
from teeth_ops.io import dicom_exports
from teeth_ops.io.volumes import read_volume

VALUES = np.random.default_rng(0).integers(-1000, 3000, (14, 10, 12)).astype(np.int16)
AFFINE = np.array([[-0.3, 0, 0, 5], [0, -0.4, 0, -7], [0, 0, 0.5, 11], [0, 0, 0, 1]])
SIDEWAYS = AFFINE[:, [1, 2, 0, 3]]


def clutter(export, beside):
    """All that an export holds but the scan."""
    save(export / "DICOMDIR", kind=MediaStorageDirectoryStorage)
    save(beside / "SCOUT", VALUES.T[:1], SeriesInstanceUID="1.2.3.1", **geometry(SIDEWAYS, 0))
    localizer = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "SeriesInstanceUID": "1.2.3.1"}
    save(beside / "SCOUT2", VALUES.T[:1], **localizer, **geometry(AFFINE, -9))
    save(beside / "REPORT", kind=BasicTextSRStorage, SeriesInstanceUID="1.2.3.7")
    save(export / "CINE", VALUES.T, SecondaryCaptureImageStorage, SeriesInstanceUID="1.2.3.6")
    save_series(export / "PREVIEWS", VALUES[:, :, :3], AFFINE, "1.2.3.5")
    for number in range(12):
        save(beside / f"SHOT{number}", VALUES.T[:1], SecondaryCaptureImageStorage, SeriesInstanceUID="1.2.3.8")
    (export / "Viewer").mkdir()
    (export / "Viewer" / "viewer.exe").write_bytes(b"MZ" + bytes(500))
    (export / "Viewer" / "data.bin").write_bytes(b"\x08\x00" + b"\xff" * 500)
    (export / "Viewer" / "home").symlink_to(export)
    (beside / "empty").touch()


def assert_is_the_scan(path):
    volume = read_volume(path)
    assert np.array_equal(volume.values, VALUES)
    assert volume.grid.affine == pytest.approx(AFFINE)


@pytest.mark.parametrize("given", [".", "DICOMDIR", "DATA/ST0", "DATA/ST0/SE1/IM0"])
def test_the_one_series_is_found_among_the_rest(tmp_path, given):
    save_series(tmp_path / "DATA/ST0/SE1", VALUES, AFFINE)
    clutter(tmp_path, tmp_path / "DATA/ST0/SE1")
    assert_is_the_scan(tmp_path / given)


def test_a_multi_frame_file_is_found_in_a_folder(tmp_path):
    save_enhanced(tmp_path / "DATA" / "VOLUME", VALUES, AFFINE)
    clutter(tmp_path, tmp_path / "DATA")
    assert_is_the_scan(tmp_path)


def test_a_series_in_two_folders_and_copies_of_its_files_are_one_scan(tmp_path):
    files = save_series(tmp_path / "a", VALUES, AFFINE)
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    assert_is_the_scan(tmp_path)
    for file in files[:5]:
        file.unlink()
    for file in files[5:]:
        (tmp_path / "backup" / file.name).unlink()
    assert_is_the_scan(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_folder_name_from_a_windows_archive_does_no_harm(tmp_path):
    save_series(tmp_path / os.fsdecode("Müller".encode("cp1252")), VALUES, AFFINE)
    assert_is_the_scan(tmp_path)


def test_compressed_slices_are_read(tmp_path):
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.UseCompressionOn()
    for file in save_series(tmp_path / "plain", VALUES, AFFINE):
        (tmp_path / "packed").mkdir(exist_ok=True)
        writer.SetFileName(str(tmp_path / "packed" / f"{file.name}.dcm"))
        writer.Execute(sitk.ReadImage(file))
    assert_is_the_scan(tmp_path / "packed")


@pytest.mark.parametrize("series", ["1.2.3.1", "1.2.3.2"])
def test_two_scans_are_listed_by_folder_and_size_even_with_one_series_id(tmp_path, series):
    save_series(tmp_path / "DATA/before", VALUES, AFFINE)
    save_series(tmp_path / "DATA/after", VALUES[:, :, :11] + 1, AFFINE, series)
    with pytest.raises(InputError, match=r"DATA/after \(14 x 10 x 11\), DATA/before \(14 x 10 x 12\)") as refusal:
        read_volume(tmp_path)
    assert not any(word in str(refusal.value) for word in PATIENT.values())


def test_two_scans_in_one_folder_are_listed_by_a_file_that_picks_each(tmp_path):
    save_series(tmp_path, VALUES, AFFINE, prefix="A")
    save_series(tmp_path, VALUES + 1, AFFINE, "1.2.3.2", prefix="B")
    with pytest.raises(InputError, match=r"A0 \(14 x 10 x 12\), B0 \("):
        read_volume(tmp_path)
    assert_is_the_scan(tmp_path / "A0")


def test_each_slice_has_its_own_rescaling(tmp_path):
    slopes = np.array([1, 1, 30, 0.5] * 3)
    intercepts = np.array([0, -1024, 7, 0] * 3)
    save_series(
        tmp_path / "a", VALUES, AFFINE, fields=lambda z: {"RescaleSlope": slopes[z], "RescaleIntercept": intercepts[z]}
    )
    save_enhanced(tmp_path / "b", VALUES, AFFINE, rescale=lambda z: (slopes[z - 2], intercepts[z - 2]))
    assert np.array_equal(read_volume(tmp_path / "a").values, VALUES * slopes + intercepts)
    assert np.array_equal(read_volume(tmp_path / "b").values, VALUES * np.roll(slopes, 2) + np.roll(intercepts, 2))


@pytest.mark.parametrize(
    ("kept", "message"), [(0, "evenly spaced"), (200, "evenly spaced"), (-100, "IM985.*cut short")]
)
def test_a_broken_slice_gets_one_message(tmp_path, capfd, kept, message):
    file = save_series(tmp_path, VALUES, AFFINE)[5]
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match=message):
        read_volume(tmp_path)
    assert capfd.readouterr().err == ""


def test_an_export_with_no_scan_and_a_huge_folder_are_refused(tmp_path, monkeypatch):
    clutter(tmp_path, tmp_path / "DATA")
    shutil.rmtree(tmp_path / "PREVIEWS")
    for given, message in ((".", "found none among"), ("DATA/SCOUT", "single picture"), ("CINE", "pixel spacing")):
        with pytest.raises(InputError, match=message):
            read_volume(tmp_path / given)
    monkeypatch.setattr(dicom_exports, "MAX_ENTRIES", 10)
    with pytest.raises(InputError, match="more than 10 files"):
        read_volume(tmp_path)
