"""The app. MONAI Label looks for it in a file of this name."""

from typing import Any

from monailabel.interfaces.app import MONAILabelApp

from teeth_ops import __version__, options
from teeth_ops.label_app.store import Store
from teeth_ops.label_app.tasks import LABELS, EditTeeth, FineTune, GenerateCase


class TeethApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        super().__init__(app_dir, studies, conf, "teeth-ops", "Adds and removes teeth in CBCT", __version__, LABELS)

    def init_infers(self) -> dict[str, Any]:
        store = Store(self.datastore(), self.studies)
        edits = {f"{action}_teeth": EditTeeth(store, action) for action in ("add", "remove")}
        return {**edits, "generate_case": GenerateCase(store)}

    def init_trainers(self) -> dict[str, Any]:
        return {"fine_tune": FineTune(Store(self.datastore(), self.studies))}

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """The inherited method would open any path as the image, and can save a result over the source's labels."""
        file, params = self._infers[options.one_of(request.get("model"), "model", tuple(self._infers))](request)
        return {"file": file, "params": params}

    def check_training(self, model: str, request: dict[str, Any]) -> None:
        self._trainers[options.one_of(model, "model", tuple(self._trainers))].check(request)

    def on_init_complete(self) -> None:
        """There are no sessions to clean up, and the inherited timer would keep the server from stopping."""
