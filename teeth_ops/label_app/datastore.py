"""The studies as clients read and change them."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.exception import ImageNotFoundException

from teeth_ops.cbct.scan import Scan
from teeth_ops.errors import InputError
from teeth_ops.io.label_schemes import SCHEMES, scheme_named
from teeth_ops.io.studies import scheme_record
from teeth_ops.io.volumes import write_labels
from teeth_ops.label_app.segments import SHOWN, label_names
from teeth_ops.label_app.store import FINAL, ORIGINAL, Store
from teeth_ops.label_app.submissions import owner, read_submission
from teeth_ops.label_app.uploads import self_contained


class ServedStore(Store):
    """3D Slicer opens a case with its `original` labels, so those are served as the current ones, in Slicer's ids."""

    def json(self) -> dict[str, Any]:
        content = super().json()
        for case in content["objects"].values():
            if stored := case["labels"].get(FINAL) or case["labels"].get(ORIGINAL):
                info = {"ts": stored["info"].get("ts"), "params": {"label_names": label_names()}}
                case["labels"][ORIGINAL] = {"ext": ".nii.gz", "info": info}
        return content

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        if label_tag != ORIGINAL or not self.get_labels_by_image_id(label_id).keys() & {FINAL, ORIGINAL}:
            return super().get_label_uri(label_id, label_tag)
        scan = self.case(label_id).read().in_scheme(SHOWN)
        view = self.folder / "uploads" / f"{label_id}.nii.gz"
        write_labels(view, scan.labels, scan.volume, self.is_synthetic(label_id))
        return str(view)

    def remove_label(self, label_id: str, label_tag: str) -> None:
        if file := self.label_file(label_id, label_tag):
            file.unlink(missing_ok=True)
        self.refresh()

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        """MONAI Label would replace a case of this id, and 3D Slicer uploads a volume before each first submission."""
        if self.holds(image_id, self_contained(Path(image_filename))):
            return image_id
        if image_id in self.list_images():
            raise InputError(f"image: expected a new id, found another scan stored as {image_id}; rename the volume")
        return str(super().add_image(image_id, image_filename, image_info))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        """Store labels with the case that they belong to, and return its id."""
        if image_id not in self.list_images():
            raise ImageNotFoundException(f"Image {image_id} not found")
        file = self_contained(Path(label_filename))
        results = self.results_shown_on(image_id)
        if not (label_info.get("label_info") or results):
            self._keep_as_sent(image_id, file, label_tag, label_info)
            return image_id
        source = self.case(image_id)
        submitted = read_submission(source, file, label_info)
        if not submitted.labels.any():
            raise InputError("expected labels to save, found every segment empty")
        # An edit keeps its source's scheme, which the user may have had to name for it.
        scheme = next((record["label_scheme"] for record in results.values() if "removed" in record), None)
        stored = None
        with suppress(InputError):  # Labels that cannot be read may well be corrected.
            stored = source.read(scheme) if source.labels else None
        case = owner(self, image_id, submitted, stored)
        if case != image_id:
            stored = self.case(case).read()
            submitted = read_submission(self.case(case), file, label_info)
        self._keep_converted(case, submitted, stored, label_tag, label_info)
        return case

    def _keep_as_sent(self, case: str, labels: Path, tag: str, info: dict[str, Any]) -> None:
        scheme = info.get("label_scheme")
        self.keep_labels(case, labels, tag, info | scheme_record(labels, scheme_named(scheme).name) if scheme else info)

    def _keep_converted(self, case: str, submitted: Scan, stored: Scan | None, tag: str, info: dict[str, Any]) -> None:
        """In the scheme of the labels that they replace, if that has ids for them all."""
        scan = submitted.in_scheme(SCHEMES["fdi"])
        if stored:
            with suppress(InputError):
                scan = scan.in_scheme(SCHEMES[stored.scheme.name])
            is_unchanged = scan.scheme.values == stored.scheme.values and np.array_equal(scan.labels, stored.labels)
            if is_unchanged and tag == FINAL and self.label_file(case, FINAL):
                return
        info = {key: value for key, value in info.items() if key != "label_info"}  # Its ids are no longer the file's.
        with tempfile.TemporaryDirectory() as scratch:
            labels = Path(scratch) / "labels.nii.gz"
            write_labels(labels, scan.labels, scan.volume, self.is_synthetic(case))
            self.keep_labels(case, labels, tag, info | scheme_record(labels, scan.scheme.name))
