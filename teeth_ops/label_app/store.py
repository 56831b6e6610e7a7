"""The app's view of MONAI Label's datastore: its cases, its scratch space and its current model."""

import re
import uuid
from pathlib import Path
from typing import Any

import nibabel as nib
from monailabel.interfaces.datastore import Datastore

from teeth_ops.errors import InputError
from teeth_ops.io.files import read_json, write_json

TAGS = ("final", "original")  # a finished label, and the one that 3D Slicer opens a case with


def own_folder(studies: str) -> Path:
    return Path(studies).resolve() / ".teeth-ops"


def _self_contained(path: Path) -> Path:
    """Some formats' headers can name any other file on the server as their data."""
    if not path.name.lower().endswith((".nii", ".nii.gz")):
        with path.open("rb") as file:
            header = file.read(1 << 20).replace(b"\r", b"")
        whole = header.startswith(b"NRRD") and b"\n\n" in header and path.suffix.lower() == ".nrrd"
        if not whole or re.search(rb"(?im)^\s*data ?file\s*:", header.split(b"\n\n")[0]):
            raise InputError(f"{path.name}: expected NIfTI, or NRRD with its data inside")
    return path


class Store:
    def __init__(self, datastore: Datastore, studies: str) -> None:
        self.datastore, self.folder = datastore, own_folder(studies)

    @property
    def model(self) -> Path | None:
        """The last fine-tuned model, or None for the shipped one."""
        pointer = self.folder / "current.json"
        return self.folder / "models" / read_json(pointer)["model"] if pointer.exists() else None

    def publish(self, model: Path) -> None:
        write_json(self.folder / "current.json", {"model": model.name})

    def _uploaded(self, name: Any) -> Path | None:
        """A request may name any path, but the server puts real uploads in our own folder."""
        path = Path(str(name)).resolve()
        return path if path.parent == self.folder / "uploads" and path.is_file() else None

    def _stored_labels(self, case: str) -> str:
        return next(filter(None, (self.datastore.get_label_uri(case, tag) for tag in TAGS)), "")

    def files(self, request: dict[str, Any]) -> tuple[Path, Path]:
        """The image and labels of a stored or an uploaded case."""
        case = str(request.get("image"))
        image = self._uploaded(case) or self.datastore.get_image_uri(case)
        labels = self._uploaded(request["label"]) if request.get("label") else self._stored_labels(case)
        if not image:
            raise InputError(f"image: expected a stored case's id or an uploaded file, found {case!r}")
        if not labels:
            raise InputError(
                "label: expected one label a tooth; save them for this case, or upload them with the request"
            )
        return _self_contained(Path(image)), _self_contained(Path(labels))

    def real_cases(self) -> list[tuple[Path, Path]]:
        """Those with finished labels that this project did not make, even if one was uploaded again."""

        def synthetic(case: str) -> bool:
            path = self.datastore.get_image_uri(case)
            marked = path.endswith((".nii", ".nii.gz")) and nib.load(path).header["descrip"].item().startswith(
                b"synthetic"
            )
            return marked or bool(self.datastore.get_image_info(case).get("synthetic"))

        return [self.files({"image": case}) for case in self.datastore.get_labeled_images() if not synthetic(case)]

    def add(self, folder: Path, record: dict[str, Any]) -> str:
        """Store a job's output as a new case, and return its id."""
        case = f"synthetic_{uuid.uuid4().hex[:10]}"
        self.datastore.add_image(case, str(folder / "image.nii.gz"), dict(record))
        for tag in TAGS:
            self.datastore.save_label(case, str(folder / "labels.nii.gz"), tag, {"synthetic": True})
        return case
