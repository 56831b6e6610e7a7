"""The installed command, under what really goes wrong."""

import resource
import subprocess
import sys
import time

import nibabel as nib
import pytest
from support import TINY_CBCT, same_weights

import teeth_ops
from teeth_ops.cli.main import main


@pytest.mark.integration
def test_training_that_is_killed_resumes_to_the_same_weights(tmp_path):
    settings = TINY_CBCT | {"train#diffusion#steps": 16}
    code = f"import teeth_ops; teeth_ops.train_cbct(None, {str(tmp_path / 'killed')!r}, settings={settings!r})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "killed" / "checkpoints" / "diffusion.pt").exists():
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "killed" / "model.pt").exists()
    resumed = teeth_ops.train_cbct(None, tmp_path / "killed", resume=True, settings=settings)
    whole = teeth_ops.train_cbct(None, tmp_path / "whole", settings=settings)
    assert same_weights(whole / "model.pt", resumed / "model.pt")


@pytest.mark.parametrize("job", ["edit", "generate"])
def test_a_full_disk_damages_no_earlier_output(tmp_path, scan_files, job, capfd):
    edit = ["cbct", "edit", str(scan_files[0]), "--labels", str(scan_files[1]), "--remove", "11"]
    words = [*(edit if job == "edit" else ["pairs", "generate"]), "-o", str(tmp_path), "--overwrite"]
    assert main(words) == 0
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        status = main([*words, "--seed", "1"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.integration
def test_a_huge_header_is_refused_under_a_memory_cap(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((3000, 3000, 3000))
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.nii").write_bytes(header.binaryblock + bytes(100))
    code = "import sys, teeth_ops.cli.main as m; sys.exit(m.main())"
    done = subprocess.run(
        [sys.executable, "-c", code, "cbct", "check", tmp_path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30)),
    )
    assert done.returncode == 2 and "at most" in done.stderr and "Traceback" not in done.stderr
