"""The installed command, under what really goes wrong."""

import resource
import subprocess
import sys
import time

import nibabel as nib
import pytest
from support import TINY_CBCT, contents, same_weights, scan_set

import teeth_ops
from teeth_ops.cli.main import main


def kill_once_there_is(path, call):
    with subprocess.Popen([sys.executable, "-c", f"import teeth_ops; teeth_ops.{call}"]) as process:
        while process.poll() is None and not path.exists():
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -9


@pytest.mark.integration
def test_training_that_is_killed_resumes_to_the_same_weights(tmp_path):
    settings, killed = TINY_CBCT | {"train#diffusion#steps": 16}, tmp_path / "killed"
    kill_once_there_is(
        killed / "checkpoints" / "diffusion.pt", f"train_cbct(None, {str(killed)!r}, settings={settings})"
    )
    teeth_ops.train_cbct(None, killed, resume=True, settings=settings)
    whole = teeth_ops.train_cbct(None, tmp_path / "whole", settings=settings)
    assert same_weights(whole / "model.pt", killed / "model.pt")


@pytest.mark.integration
@pytest.mark.parametrize(("job", "first"), [("generate_pairs", "0000"), ("augment_cbct", "records/a_aug000.json")])
def test_a_job_that_is_killed_resumes_to_the_same_files(tmp_path, scan_files, job, first):
    inputs = [str(scan_set(tmp_path / "set", scan_files, "a"))] if job == "augment_cbct" else []
    kill_once_there_is(tmp_path / "killed" / first, f"{job}(*{inputs}, {str(tmp_path / 'killed')!r}, 2)")
    for name in ("killed", "whole"):
        getattr(teeth_ops, job)(*inputs, tmp_path / name, 2)
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")


@pytest.mark.parametrize("job", ["edit", "generate"])
def test_a_full_disk_damages_no_earlier_output(tmp_path, scan_files, job, capfd):
    edit = ["cbct", "edit", str(scan_files[0]), "--labels", str(scan_files[1]), "--remove", "11"]
    words = [*(edit if job == "edit" else ["pairs", "generate"]), "-o", str(tmp_path), "--overwrite"]
    assert main(words) == 0
    before = contents(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        status = main([*words, "--seed", "1"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert contents(tmp_path) == before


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
        encoding="utf-8",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30)),
    )
    assert done.returncode == 2 and "at most" in done.stderr and "Traceback" not in done.stderr
