"""The studies folder: its cases, their labels, and the current model."""

import shutil
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from monailabel.datastore.local import LocalDatastore

from teeth_ops.cbct.scan import Scan, read_scan
from teeth_ops.errors import InputError
from teeth_ops.io.files import read_json, write_json
from teeth_ops.io.label_maps import read_label_map
from teeth_ops.io.label_schemes import SCHEMES
from teeth_ops.io.overlay import grid_on_image
from teeth_ops.io.studies import scheme_record, studies_scheme
from teeth_ops.io.volumes import read_volume
from teeth_ops.label_app.uploads import own_folder, self_contained, uploaded

FINAL = "final"  # the tag of finished labels
ORIGINAL = "original"  # and of those that 3D Slicer opens a case with
EXTENSIONS = ("*.nii.gz", "*.nii", "*.nrrd", "*.seg.nrrd")  # Of those that fit a file, the last counts.


class Source(NamedTuple):
    """The files of a stored or an uploaded case."""

    image: Path
    labels: Path | None

    def scheme(self, named: str | None) -> str | None:
        """The labels' recorded scheme comes first, as 3D Slicer keeps an option from one case to the next."""
        return (studies_scheme(self.labels) if self.labels else None) or named

    def read(self, label_scheme: str | None = None) -> Scan:
        """The anatomy is asked only if the scheme is not known, so that faulty labels can be opened and corrected."""
        image = read_volume(self.image)
        if self.labels is None:
            return Scan(image, np.zeros(image.grid.shape, np.uint8), SCHEMES["fdi"])
        label_map = read_label_map(self.labels, image, self.scheme(label_scheme))
        if len(label_map.schemes) == 1 and not label_map.sideless:
            return Scan(image, label_map.ids, label_map.schemes[0])
        return read_scan(self.image, self.labels, label_scheme)


class Store(LocalDatastore):
    """MONAI Label's datastore, with the app's own files in a hidden `folder` of it."""

    def __init__(self, studies: str) -> None:
        super().__init__(studies, extensions=EXTENSIONS)
        self.folder = own_folder(studies)
        self.session_names: dict[str, str] = {}  # what its client calls the volume of each session

    @property
    def model(self) -> Path | None:
        """The last fine-tuned model, or None for the shipped one."""
        pointer = self.folder / "current.json"
        return self.folder / "models" / read_json(pointer)["model"] if pointer.exists() else None

    def publish(self, model: Path) -> None:
        write_json(self.folder / "current.json", {"model": model.name})

    def label_file(self, case: str, tag: str) -> Path | None:
        """The file in the studies folder itself, even if that is a link."""
        label = self._datastore.label(case, tag)
        return Path(self._datastore.label_path(tag)) / (case + label.ext) if label else None

    def case(self, name: str) -> Source:
        """A stored case, with its finished labels or else its original ones."""
        if not (image := self.get_image_uri(name)):
            raise InputError(f"image: expected a stored case's id or an uploaded file, found {name!r}")
        labels = self.label_file(name, FINAL) or self.label_file(name, ORIGINAL)
        return Source(self_contained(Path(image)), self_contained(labels) if labels else None)

    def holds(self, case: str, image: Path) -> bool:
        """Whether `image` is the scan that is stored under this id, perhaps as 3D Slicer has saved it again."""
        if case not in self.list_images():
            return False
        stored = read_volume(self.case(case).image)
        loaded = read_volume(image)
        first, second = (one.values[::2, ::2, ::2] * one.slope + one.intercept for one in (stored, loaded))
        return grid_on_image(loaded, stored) is stored.grid and np.allclose(first, second, atol=1e-3)

    def name_of(self, request: dict[str, Any]) -> str | None:
        """The id under which the request's client would submit labels, if it has one."""
        image = str(request["image"])
        return image if self.get_image_uri(image) else self.session_names.get(Path(image).parent.name)

    def source(self, request: dict[str, Any]) -> Source:
        """The stored case, the session or the uploaded files that a request names."""
        if image := uploaded(self.folder, request["image"]):
            name = self.name_of(request)
            source = self.case(name) if name and self.holds(name, image) else Source(image, None)
        else:
            source = self.case(str(request["image"]))
        return source._replace(labels=uploaded(self.folder, request["label"])) if request.get("label") else source

    def is_synthetic(self, case: str) -> bool:
        """Whether this project made it, even if it was uploaded again."""
        if self.get_image_info(case).get("synthetic"):
            return True
        path = self.get_image_uri(case)
        return path.endswith((".nii", ".nii.gz")) and nib.load(path).header["descrip"].item().startswith(b"synthetic")

    def real_cases(self) -> dict[str, Source]:
        """Those with finished labels that are not synthetic."""
        return {case: self.case(case) for case in self.get_labeled_images() if not self.is_synthetic(case)}

    def results_shown_on(self, case: str) -> dict[str, dict[str, Any]]:
        """The records of the results whose labels were sent to a client that had this case open, the newest first."""
        records = {result: self.get_image_info(result) for result in reversed(self.get_labeled_images())}
        return {result: record for result, record in records.items() if record.get("shown_on") == case}

    def keep_labels(self, case: str, labels: Path, tag: str, info: dict[str, Any]) -> None:
        """Store a label file as it is. One that it replaces is kept in the app's folder."""
        if old := self.label_file(case, tag):
            kept = self.folder / "replaced" / case / f"{datetime.now():%Y%m%d-%H%M%S-%f}-{tag}-{old.name}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(old, kept)
            old.unlink()  # MONAI Label would write through a link, and leave a file of another format beside the new.
        super().save_label(case, str(labels), tag, info)

    def add_result(self, folder: Path, record: dict[str, Any], shown_on: str | None) -> str:
        """Store a job's output as a new case, and return its id. Its labels will be `shown_on` that case's image."""
        case = f"synthetic_{uuid.uuid4().hex[:10]}"
        labels = folder / "labels.nii.gz"
        super().add_image(case, str(folder / "image.nii.gz"), record | {"shown_on": shown_on})
        self.keep_labels(case, labels, FINAL, {"synthetic": True} | scheme_record(labels, record["label_scheme"]))
        return case
