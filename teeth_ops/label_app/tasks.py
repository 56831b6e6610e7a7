"""The app's tasks. To 3D Slicer they are segmentation models, and each `config` is a table of options."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.train import TrainTask

from teeth_ops import jobs, options
from teeth_ops.anatomy.names import tooth_name
from teeth_ops.anatomy.numbering import SLOTS, parse_teeth
from teeth_ops.errors import InputError
from teeth_ops.io.files import read_json, write_json
from teeth_ops.io.label_schemes import SCHEMES, TISSUE_NAMES
from teeth_ops.io.volumes import Volume, read_volume, write_volume
from teeth_ops.label_app.store import Store

LABELS = {name.replace("_", " "): value for value, name in enumerate(TISSUE_NAMES) if value} | {
    f"{fdi} {tooth_name(fdi)}": fdi for fdi in sorted(SLOTS)
}
SCHEME_CHOICES = ["auto", *SCHEMES]


def _scheme(request: dict[str, Any]) -> str | None:
    name = options.one_of(request.get("label_scheme", "auto"), "label_scheme", tuple(SCHEME_CHOICES))
    return None if name == "auto" else name


class NewCase(InferTask):
    """Runs a job and stores its result as a new case. The reply is that case's id, and its labels by `LABELS`."""

    def __init__(self, store: Store, description: str, config: dict[str, Any]) -> None:
        super().__init__(InferType.SEGMENTATION, LABELS, 3, description, config | {"seed": 0})
        self.store = store

    def is_valid(self) -> bool:
        return True

    def make(self, request: dict[str, Any], scratch: Path, **common: Any) -> Path:
        """The record of a case whose image and labels lie beside it."""
        raise NotImplementedError

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        with tempfile.TemporaryDirectory() as scratch:
            made = self.make(
                request, Path(scratch), seed=options.whole(request.get("seed", 0), "seed"), model=self.store.model
            )
            record, labels = read_json(made), read_volume(made.with_name("labels.nii.gz"))
            case = self.store.add(made.parent, record)
        reply = Path(tempfile.gettempdir()) / f"{case}.nii.gz"  # The server deletes it once it is sent.
        write_volume(reply, Volume(SCHEMES[record["label_scheme"]].table[labels.values.astype("uint8")], labels.grid))
        return str(reply), record | {"image_id": case, "label_names": LABELS}


class EditTeeth(NewCase):
    def __init__(self, store: Store, action: str) -> None:
        description = f"{action.title()} teeth, by FDI number such as 16,26. The result is a new case."
        super().__init__(store, description, {"teeth": "", "label_scheme": SCHEME_CHOICES})
        self.action = action

    def make(self, request: dict[str, Any], scratch: Path, **common: Any) -> Path:
        if not (teeth := parse_teeth(request.get("teeth"))):
            raise InputError(f"teeth: expected the FDI numbers to {self.action}, found none")
        common[self.action] = teeth
        return (
            jobs.edit_cbct(*self.store.files(request), scratch, label_scheme=_scheme(request), **common) / "edit.json"
        )


class GenerateCase(NewCase):
    def __init__(self, store: Store) -> None:
        super().__init__(store, "Generate a new case, without the missing teeth.", {"missing": "18,28,38,48"})

    def make(self, request: dict[str, Any], scratch: Path, **common: Any) -> Path:
        missing = parse_teeth(request.get("missing", self.config()["missing"]), "missing")
        return jobs.generate_cbct(scratch, missing=missing, **common)[0] / "case.json"


class FineTune(TrainTask):
    def __init__(self, store: Store) -> None:
        super().__init__("Fine-tune on the labelled cases that are not synthetic. Later edits use the result.")
        self.store = store

    def config(self) -> dict[str, Any]:
        return {"minutes": 10.0, "label_scheme": SCHEME_CHOICES}

    def check(self, request: dict[str, Any]) -> tuple[list[tuple[Path, Path]], dict[str, Any]]:
        """The cases and the training's options. The server asks before it starts a run in the background."""
        minutes = options.positive(request.get("minutes", self.config()["minutes"]), "minutes")
        if not (cases := self.store.real_cases()):
            raise InputError("expected a case with finished labels that is not synthetic, found none")
        return cases, {"minutes": minutes, "label_scheme": _scheme(request)}

    def __call__(self, request: dict[str, Any], datastore: Any) -> dict[str, Any]:
        cases, settings = self.check(request)
        folder = self.store.folder / "models" / uuid.uuid4().hex[:10]
        write_json(
            folder / "cases.json",
            {"training": [{"image": str(image), "label": str(labels)} for image, labels in cases]},
        )
        self.store.publish(
            jobs.train_cbct(folder / "cases.json", folder, init=self.store.model or "shipped", **settings)
        )
        return self.stats()

    def stats(self) -> dict[str, Any]:
        return read_json(self.store.model / "model.json")["training"] if self.store.model else {}
