"""The steps of 3D Slicer's MONAI Label plug-in, taken with the client that ships in it against the real server."""

import importlib.util
import json
import shutil
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from teeth_ops.anatomy.labels import LABELS
from teeth_ops.cbct.scan import Scan, read_scan, write_scan
from teeth_ops.io.label_schemes import SCHEMES
from teeth_ops.io.studies import studies_scheme

pytestmark = pytest.mark.integration
pytest.importorskip("monailabel", reason="run scripts/setup --label")
CLIENT = Path(sys.prefix) / "monailabel/plugins/slicer/MONAILabel/MONAILabelLib/client.py"
VALUES = {label.name: value for value, label in LABELS.items()}
FIELD = (14, 15, 16, 17)  # These ids are teeth on an arch in every scheme.


class Slicer:
    """What the plug-in keeps between a user's clicks. `shown` holds what each voxel's segment is called, as a value."""

    def __init__(self, plug_in, url, folder):
        self.client = plug_in.MONAILabelClient(url, str(folder), "user-xyz")
        self.refusal = plug_in.MONAILabelClientException
        assert not self.client.auth_enabled()
        self.folder = folder
        self.info = self.client.info()
        self.options = {
            name: {key: value[0] if isinstance(value, list) else value for key, value in task["config"].items()}
            for name, task in (self.info["models"] | self.info["trainers"]).items()
        }

    def load(self, image, name, by_hand=True):
        self.volume = sitk.ReadImage(image)
        self.name = name
        self.by_hand = by_hand
        self.segments = list(self.info["labels"])
        self.shown = np.zeros(self.volume.GetSize(), int)

    def show(self, file, names):
        """A voxel goes to the segment whose place among the `names` is its value."""
        labels = sitk.Resample(sitk.ReadImage(file), self.volume, interpolator=sitk.sitkNearestNeighbor)
        self.shown = np.array([0, *map(VALUES.get, names)])[sitk.GetArrayFromImage(labels).T]

    def next_sample(self, case="", auto_run=False):
        sample = self.client.next_sample(next(iter(self.info["strategies"])), {"case": case})
        self.load(sample["path"], sample["id"], by_hand=False)
        if original := self.client.datastore()["objects"][self.name]["labels"].get("original"):
            names = original["info"].get("params", {}).get("label_names") or self.info["labels"]
            with suppress(self.refusal):  # The plug-in goes on without them.
                self.show(self.client.download_label(self.name, "original"), names)
        if auto_run:
            self.run(next(name for name, model in self.info["models"].items() if self.segments[0] in model["labels"]))
        return self.name

    def saved(self, image, suffix=".nii.gz"):
        file = self.folder / f"{uuid.uuid4().hex}{suffix}"
        sitk.WriteImage(image, file)
        return str(file)

    def run(self, model, **options):
        self.options[model] |= options
        session = self.client.create_session(self.saved(self.volume))["session_id"] if self.by_hand else None
        assert session is None or self.client.get_session(session)
        params = self.options[model] | {"result_extension": ".nrrd", "result_dtype": "uint8"}
        file, reply = self.client.infer(model, self.name, params, None, None, session)
        self.show(file, sorted(reply["label_names"], key=reply["label_names"].get))
        return reply.get("image_id")

    def submit(self, suffix=".nii.gz"):
        """The id of the case that the server saved the labels for."""
        if self.by_hand:
            self.client.upload_image(self.saved(self.volume), self.name)
            self.by_hand = False
        places = np.zeros(256, np.int16)
        places[[VALUES[name] for name in self.segments]] = range(1, len(self.segments) + 1)
        labels = sitk.GetImageFromArray(places[self.shown].T)
        labels.CopyInformation(self.volume)
        info = [{"name": name, "idx": place} for place, name in enumerate(self.segments, start=1)]
        return self.client.save_label(self.name, self.saved(labels, suffix), params={"label_info": info})["label"]


@pytest.fixture(scope="module")
def field(scan):
    box = scan.grid.box(np.concatenate([scan.teeth[fdi] for fdi in FIELD]), 4)
    volume = replace(scan.volume, values=scan.image[box], grid=scan.grid.cropped(box))
    return Scan(volume, scan.labels[box] * np.isin(scan.labels[box], FIELD), scan.scheme)


@pytest.fixture(scope="module")
def teeth(scan):
    return scan.labels * (scan.labels > 10)


@pytest.fixture(scope="module")
def studies(scan, teeth, field, tmp_path_factory):
    """A case in each scheme, one with no labels, a small field, and two more as version 0.3.0 stored them."""
    folder = tmp_path_factory.mktemp("studies")
    for brighter, (name, scheme) in enumerate(SCHEMES.items()):  # Identical scans would be one patient's.
        case = Scan(replace(scan.volume, values=scan.image + brighter), teeth, scan.scheme).in_scheme(scheme)
        write_scan(folder / f"{name}.nii.gz", folder / "labels/final" / f"{name}.nii.gz", case, synthetic=False)
    write_scan(folder / "small.nii.gz", folder / "labels/final/small.nii.gz", field)
    shutil.copy(folder / "fdi.nii.gz", folder / "unlabelled.nii.gz")
    segments = [{"name": LABELS[value].name, "idx": key} for key, value in SCHEMES["totalsegmentator"].values.items()]
    old = {
        "synthetic_old": ("original", "final", {"synthetic": True}),
        "synthetic_submitted": ("final", {"label_info": segments[:42]}),
    }
    objects = {}
    for name, (*tags, info) in old.items():
        for tag in tags:
            write_scan(folder / f"{name}.nii.gz", folder / "labels" / tag / f"{name}.nii.gz", field)
        image = {"ext": ".nii.gz", "info": {"synthetic": True, "label_scheme": "fdi"}}
        objects[name] = {"image": image, "labels": {tag: {"ext": ".nii.gz", "info": info} for tag in tags}}
    (folder / "datastore_v2.json").write_text(json.dumps({"name": "old", "description": "", "objects": objects}))
    return folder


@pytest.fixture(scope="module")
def plug_in():
    spec = importlib.util.spec_from_file_location("slicer_client", CLIENT)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def slicer(plug_in, web, tmp_path):
    return Slicer(plug_in, str(web.base_url), tmp_path)


def stored(studies, case):
    return (studies / f"{case}.nii.gz").read_bytes(), (studies / "labels/final" / f"{case}.nii.gz").read_bytes()


def test_next_sample_opens_every_case_with_each_tooth_under_its_name(slicer, teeth, field):
    expected = dict.fromkeys(SCHEMES, teeth) | {"unlabelled": 0 * teeth}
    expected |= dict.fromkeys(("synthetic_old", "synthetic_submitted"), field.labels)
    shown = {slicer.next_sample(): slicer.shown for _ in slicer.client.datastore()["objects"]}
    for case, labels in expected.items():
        assert np.array_equal(shown[case], labels), case
        slicer.next_sample(case, auto_run=True)
        assert np.array_equal(slicer.shown, labels), case


@pytest.mark.parametrize(("model", "fdi"), [("add_teeth", 36), ("remove_teeth", 21)])
def test_a_result_shows_its_names_and_is_submitted_to_its_own_case(slicer, studies, teeth, model, fdi):
    before = stored(studies, "totalsegmentator")
    slicer.next_sample("totalsegmentator")
    result = slicer.run(model, teeth=str(fdi))
    assert set(np.unique(slicer.shown)) ^ set(np.unique(teeth)) == {fdi}
    assert np.array_equal(slicer.shown == 47, teeth == 47)
    slicer.shown[tuple(np.argwhere(slicer.shown == 47)[:20].T)] = 0  # The user touches the result up.
    touched_up = slicer.shown
    assert slicer.submit() == result
    assert stored(studies, "totalsegmentator") == before
    cases = slicer.client.datastore()["objects"].keys()
    assert slicer.next_sample(auto_run=True) == result  # The options still name the tooth.
    assert np.array_equal(slicer.shown, touched_up)
    assert slicer.client.datastore()["objects"].keys() == cases


def test_a_source_whose_scheme_had_to_be_named_is_safe_too(slicer, studies, field):
    before = stored(studies, "small")
    slicer.next_sample("small")
    with pytest.raises(slicer.refusal, match="could be fdi or"):
        slicer.run("show_labels")
    slicer.run("show_labels", label_scheme="fdi")
    assert np.array_equal(slicer.shown, field.labels)
    result = slicer.run("remove_teeth", teeth="15", label_scheme="fdi")
    assert slicer.submit() == result and stored(studies, "small") == before


def test_a_segmentation_with_overlaps_is_submitted_by_its_names(slicer, studies, field):
    slicer.load(studies / "small.nii.gz", "layered")
    slicer.client.upload_image(slicer.saved(slicer.volume, ".seg.nrrd"), "layered")
    layers = sitk.GetImageFromArray(np.equal.outer(field.labels.T, FIELD).astype(np.uint8))
    layers.CopyInformation(slicer.volume)
    for layer, fdi in enumerate(FIELD):
        for key, value in {"Name": LABELS[fdi].name, "Layer": layer, "LabelValue": 1}.items():
            layers.SetMetaData(f"Segment{layer}_{key}", str(value))
    info = [{"name": LABELS[fdi].name, "idx": place} for place, fdi in enumerate(FIELD, start=1)]
    slicer.client.save_label("layered", slicer.saved(layers, ".seg.nrrd"), params={"label_info": info})
    slicer.next_sample("layered")
    assert np.array_equal(slicer.shown, field.labels)


def test_a_generated_case_is_not_submitted_as_the_open_one(slicer, studies):
    before = stored(studies, "fdi")
    slicer.next_sample("fdi")
    result = slicer.run("generate_case")
    with pytest.raises(slicer.refusal, match=f"generated case {result}"):
        slicer.submit()
    slicer.shown[:] = 0
    with pytest.raises(slicer.refusal, match="every segment empty"):
        slicer.submit()
    assert stored(studies, "fdi") == before


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_a_correction_is_saved_in_the_sources_scheme_and_the_old_labels_are_kept(slicer, studies, suffix):
    slicer.next_sample("universal")
    slicer.run("remove_teeth", teeth="11")
    slicer.run("show_labels")
    before = stored(studies, "universal")
    assert slicer.submit(suffix) == "universal" and stored(studies, "universal") == before
    slicer.shown[tuple(np.argwhere(slicer.shown == 11)[:20].T)] = 0
    slicer.segments = [name for name in reversed(slicer.segments) if name != "maxilla"]
    assert slicer.submit(suffix) == "universal"
    saved = nib.load(studies / "labels/final/universal.nii.gz").dataobj
    assert np.array_equal(SCHEMES["universal"].table[np.asarray(saved)], slicer.shown)
    assert max(studies.glob(".teeth-ops/replaced/universal/*")).read_bytes() == before[1]


def test_a_stored_case_that_was_loaded_by_hand_is_edited_and_stays_safe(slicer, studies, teeth):
    before = stored(studies, "fdi")
    slicer.load(studies / "fdi.nii.gz", "fdi")
    result = slicer.run("remove_teeth", teeth="22")
    assert np.array_equal(slicer.shown, teeth * (teeth != 22))
    assert slicer.submit() == result
    slicer.load(studies / "synthetic_old.nii.gz", "fdi")
    with pytest.raises(slicer.refusal, match="another scan stored as fdi"):
        slicer.submit()
    assert stored(studies, "fdi") == before


def test_a_new_small_field_is_labelled_by_hand_and_edited_with_no_scheme_named(slicer, studies, field):
    slicer.load(studies / "synthetic_old.nii.gz", "2: Right side")
    with pytest.raises(slicer.refusal, match="submit them"):
        slicer.run("remove_teeth", teeth="15")
    slicer.shown = field.labels
    case = slicer.submit()
    slicer.run("remove_teeth", teeth="15", label_scheme="universal")  # left over from another case
    assert np.array_equal(slicer.shown, field.labels * (field.labels != 15))
    labels = studies / "labels/final" / f"{case}.nii.gz"
    assert tuple(read_scan(studies / f"{case}.nii.gz", labels).teeth) == FIELD
    kept = labels.read_bytes()
    shutil.copy(studies / "labels/final/universal.nii.gz", labels)
    assert studies_scheme(labels) is None
    labels.write_bytes(kept)


def test_training_shows_its_progress_and_later_edits_use_its_model(slicer, studies):
    def edit():
        return slicer.client.infer("remove_teeth", "fdi", {"teeth": 12})[1]["weights_sha256"]

    shipped = edit()
    slicer.client.train_start("fine_tune", slicer.options["fine_tune"] | {"minutes": 0.1})
    epochs = set()
    for _ in range(1200):
        if (status := slicer.client.train_status())["status"] in ("DONE", "ERROR"):
            break
        epochs.add(slicer.client.info()["train_stats"]["fine_tune"]["epoch"])
        time.sleep(0.2)
    assert status["status"] == "DONE", "\n".join(status["details"])
    stats = slicer.client.info()["train_stats"]["fine_tune"]
    assert stats["epoch"] == stats["total_epochs"] and epochs & set(range(1, stats["total_epochs"]))
    assert 0.5 < stats["best_metric"] <= 1
    (description,) = studies.glob(".teeth-ops/models/*/model.json")
    used = {case for part in json.loads(description.read_text())["split"].values() for case in part}
    assert set(SCHEMES) <= used and not any(case.startswith("synthetic") for case in used)
    assert edit() != shipped
