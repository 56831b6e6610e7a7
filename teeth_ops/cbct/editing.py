"""The `cbct edit` job: reads the user's scan, edits it and writes the result."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from teeth_ops import options
from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.anatomy.numbering import TeethLike, parse_teeth
from teeth_ops.cbct import results
from teeth_ops.cbct.adaptation import Adaptation
from teeth_ops.cbct.editor import CbctEditor
from teeth_ops.cbct.proposal import Shape
from teeth_ops.cbct.scan import Scan, read_labels, read_scan, write_scan
from teeth_ops.cbct.simulated import write_example
from teeth_ops.cbct.sites import mask_shape
from teeth_ops.errors import AmbiguousSchemeError, InputError
from teeth_ops.io.dentitions import read_dentition
from teeth_ops.io.files import PathLike, claim, staged_together, write_json
from teeth_ops.io.label_schemes import LARGEST_TOOTH
from teeth_ops.pictures.sheet import write_picture

FILES = ("image.nii.gz", "labels.nii.gz", "preview.png", "edit.json")


@dataclass
class ScanEditing:
    """`mask` is a label map with the shape of the tooth to add; for several teeth, with their ids.

    With neither `image` nor `labels`, it edits an example phantom.
    """

    editor: CbctEditor
    adaptation: Adaptation
    image: PathLike | None
    labels: PathLike | None
    output_dir: PathLike
    add: TeethLike = None
    remove: TeethLike = None
    seed: int = 0
    mask: PathLike | None = None
    dentition: PathLike | None = None
    adapt: bool = False
    label_scheme: str | None = None
    overwrite: bool = False

    def run(self) -> Path:
        """Write the edited scan, and return its folder."""
        add, remove = parse_teeth(self.add, "add"), parse_teeth(self.remove, "remove")
        folder, overwrite = Path(str(self.output_dir)), options.flag(self.overwrite, "overwrite")
        if self.image is None and self.labels is None:
            self.image, self.labels = write_example(folder / "phantom", overwrite)
            add, remove = (add, remove) if add or remove else ((36,), (14,))
        if self.image is None or self.labels is None:
            raise InputError("expected an image and its labels to edit")
        if not add and not remove:
            raise InputError("expected teeth to add or to remove, found none; pass --add or --remove")
        claim(
            [folder / name for name in FILES],
            overwrite,
            [self.image, self.labels, self.mask],
        )
        scan = read_scan(self.image, self.labels, self.label_scheme)
        dentition = self._crowns(self.dentition) if self.dentition else None
        make = partial(self.editor.edit, scan, add, remove, self.seed, self._shapes(scan, add), dentition)
        edit = make()  # before any adapting, so that a refusal takes no minutes
        if adapt := options.flag(self.adapt, "adapt"):
            self.adaptation(scan, self.seed, withheld=add)
            edit = make()

        request = {
            "add": list(add),
            "remove": list(remove),
            "mask": bool(self.mask),
            "dentition": bool(dentition),
            "adapt": adapt,
            "steps": self.editor.steps,
        }
        job = self.editor.folder.provenance(results.EDIT_FORMAT, self.seed, request)
        with staged_together(folder, FILES) as draft, ThreadPoolExecutor() as pool:
            written = pool.submit(write_scan, draft / "image.nii.gz", draft / "labels.nii.gz", edit.scan)
            write_picture(draft / "preview.png", results.preview({"before": scan, "after": edit.scan}, edit))
            write_json(draft / "edit.json", job | results.record(edit))
            written.result()
        return folder

    def _crowns(self, path: PathLike) -> Dentition:
        # The scheme is first of all the scan's, and the meshes may be numbered in another.
        try:
            return read_dentition(path)
        except AmbiguousSchemeError:
            return read_dentition(path, label_scheme=self.label_scheme)

    def _shapes(self, scan: Scan, add: tuple[int, ...]) -> dict[int, Shape]:
        if self.mask is None:
            return {}
        if not add:
            raise InputError(f"{self.mask}: a mask is the shape of a tooth to add, and none is to be added")
        ids = read_labels(self.mask, scan.grid).astype(np.uint8)
        binary = len(add) == 1 and np.count_nonzero(np.bincount(ids.ravel())[1:]) == 1
        shapes = {fdi: ids > 0 if binary else scan.scheme.table[ids] == fdi for fdi in add}
        for fdi, shape in shapes.items():
            if not 20 < (volume := shape.sum() * abs(np.linalg.det(scan.grid.affine))) < LARGEST_TOOTH:
                raise InputError(f"{self.mask}: expected the shape of tooth {fdi}, found {volume:.0f} mm³ for it")
        return {fdi: mask_shape(shape, scan.grid, "mask") for fdi, shape in shapes.items()}
