"""The real server, on this machine's loopback address, driven by MONAI Label's own client."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest

from teeth_ops.anatomy.numbering import SLOTS
from teeth_ops.cbct.scan import write_scan

pytestmark = pytest.mark.integration
label_client = pytest.importorskip("monailabel.client", reason="run scripts/setup --label")


@pytest.fixture(scope="module")
def studies(scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    write_scan(folder / "real.nii.gz", folder / "labels" / "final" / "real.nii.gz", scan, synthetic=False)
    shutil.copy(folder / "real.nii.gz", folder / "unlabelled.nii.gz")
    return folder


@pytest.fixture
def client(web, tmp_path):
    return label_client.MONAILabelClient(str(web.base_url), str(tmp_path))


def values(path):
    return np.asarray(nib.load(path).dataobj)


def test_info_is_in_the_form_that_slicer_reads(client):
    info = client.info()
    assert list(info["models"]) == ["show_labels", "add_teeth", "remove_teeth", "generate_case"]
    assert list(info["trainers"]) == ["fine_tune"]
    task = info["models"]["add_teeth"]
    assert (task["type"], task["dimension"], task["labels"]["36 lower left first molar"]) == ("segmentation", 3, 32)
    assert task["config"]["label_scheme"][0] == "auto"


def test_two_edits_at_once_become_new_cases_and_leave_the_source(client, web, studies, scan, tmp_path):
    before = {file: file.read_bytes() for file in studies.rglob("real.nii.gz")}
    with ThreadPoolExecutor(2) as pool:
        jobs = [
            ("add_teeth", {"teeth": "36", "save_label": True, "label_tag": "final", "reply_scheme": "fdi"}),
            ("remove_teeth", {"teeth": 11, "reply_scheme": "fdi"}),
        ]
        (added, first), (removed, second) = pool.map(lambda job: client.infer(job[0], "real", job[1]), jobs)
    assert (values(added) == 36).any() and not (values(removed) == 11).any() and first["image_id"] != second["image_id"]
    assert np.array_equal(values(client.download_label(first["image_id"], "final")), values(added))
    (tmp_path / "image.nii.gz").write_bytes(web.get("/datastore/image", params={"image": first["image_id"]}).content)
    site = values(added) == 36
    assert values(tmp_path / "image.nii.gz")[site].mean() > scan.image[site].mean() + 400
    assert client.datastore()["objects"][first["image_id"]]["image"]["info"]["synthetic"]
    assert {file: file.read_bytes() for file in studies.rglob("real.nii.gz")} == before


def test_an_uploaded_case_is_edited_and_a_new_one_generated(client, scan_files):
    options = {"teeth": "21", "reply_scheme": "fdi"}
    labels, _ = client.infer("remove_teeth", "", options, file=str(scan_files[0]), label_in=str(scan_files[1]))
    assert not (values(labels) == 21).any() and (values(labels) == 22).any()
    missing = [fdi for fdi in SLOTS if fdi > 12]
    labels, reply = client.infer("generate_case", "", {"missing": missing})
    assert reply["teeth"] == [11, 12] and values(labels).max() == 12


def test_bad_requests_get_a_4xx_with_the_reason(web, scan_files, tmp_path):
    outside = {"image": str(scan_files[0]), "label": str(scan_files[1]), "teeth": 11}
    for task, image, params, reason in (
        ("add_teeth", "real", {"teeth": 11}, "already has tooth 11"),
        ("add_teeth", "real", {"teeth": "$1+1"}, "FDI"),
        ("add_teeth", "real", {}, "found none"),
        ("add_teeth", "real", [1], "JSON object"),
        ("add_teeth", "nobody", {"teeth": 36}, "stored case"),
        ("add_teeth", "unlabelled", {"teeth": 36}, "one label a tooth"),
        ("whiten", "real", {}, "add_teeth"),
        ("remove_teeth", str(scan_files[0]), {"teeth": 11}, "plain name"),
        ("remove_teeth", "real", outside, "stored case"),
    ):
        reply = web.post(f"/infer/{task}", params={"image": image}, data={"params": json.dumps(params)})
        assert reply.status_code == 400 and reason in reply.json()["detail"]
    detached = {
        "file": ("a.nrrd", f"NRRD0004\ndata file: {scan_files[0]}\n\n"),
        "label": ("b.nii.gz", scan_files[1].read_bytes()),
    }
    assert (
        "data inside"
        in web.post("/infer/remove_teeth", data={"params": '{"teeth": 11}'}, files=detached).json()["detail"]
    )
    assert web.put("/datastore/image", params={"image": "../x"}, files={"file": ("x.nii", b"x")}).status_code == 400
    archive = {"files": ("scan.zip", b"PK")}
    assert "one NIfTI or NRRD" in web.put("/session/", params={"uncompress": True}, files=archive).json()["detail"]
    for session, reason in (("../uploads", "plain name"), ("gone", "open session")):
        assert reason in web.post("/infer/show_labels", params={"image": "real", "session_id": session}).text
    session = web.put("/session/", files={"files": detached["file"]}).json()["session_id"]
    assert "data inside" in web.post("/infer/show_labels", params={"session_id": session}).text
    assert web.post("/train/fine_tune", json={"minutes": -1}).status_code == 400


def test_no_web_page_may_call_it(web):
    for headers in ({"Origin": "http://page.example"}, {"Host": "page.example"}, {"Sec-Fetch-Site": "cross-site"}):
        reply = web.get("/info/", headers=headers)
        assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers
    assert web.get("/logs/").status_code == 404
