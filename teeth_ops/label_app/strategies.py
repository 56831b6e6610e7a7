"""Which case 3D Slicer's Next Sample opens. MONAI Label's own strategies offer none that has labels."""

import random
import time
from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from teeth_ops.label_app.store import Store


class NextCase(Strategy):
    """Goes round all cases: first those never opened, then those opened longest ago."""

    def __init__(self, shuffled: bool) -> None:
        order = "at random" if shuffled else "the newest result first"
        super().__init__(f"Every case in turn, {order}. Or the one whose id is given as the option `case`.")
        self.shuffled = shuffled

    def info(self) -> dict[str, Any]:
        return super().info() | {"config": {"case": ""}}

    def __call__(self, request: dict[str, Any], datastore: Store) -> dict[str, Any] | None:
        infos = {case: datastore.get_image_info(case) for case in datastore.list_images()}
        results = [case for case in reversed(infos) if infos[case].get("synthetic")]
        cases = results + sorted(infos.keys() - set(results))
        if self.shuffled:
            random.shuffle(cases)
        case = str(request.get("case") or "") or min(cases, key=lambda one: infos[one].get("opened", 0), default="")
        if not case:
            return None
        datastore.update_image_info(case, {"opened": time.time()})
        return {"id": case}
