"""Random edits of a scan, as a function and as a MONAI transform."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from monai.transforms import MapTransform, RandomizableTransform

from teeth_ops.anatomy.grid import Grid
from teeth_ops.anatomy.numbering import SLOTS, position
from teeth_ops.cbct.editor import CbctEditor, Edit
from teeth_ops.cbct.scan import Scan, as_scan
from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike
from teeth_ops.io.volumes import Volume


def random_edit(editor: CbctEditor, scan: Scan, rng: np.random.Generator, most: int = 4) -> Edit:
    """Remove one to `most` teeth, and add some of the missing ones that there is room for."""
    teeth = sorted(scan.teeth)
    if len(teeth) < 2:
        raise InputError(f"expected at least two labelled teeth to edit, found {len(teeth)}")
    gone = rng.choice(teeth, rng.integers(1, min(most, len(teeth) // 2) + 1), replace=False).tolist()
    # Only in quadrants that have teeth: the others may be outside the field of view.
    absent = [fdi for fdi in SLOTS if fdi not in teeth and any(other // 10 == fdi // 10 for other in teeth)]
    new, seed = (
        [fdi for fdi in absent if rng.random() < (0.15 if position(fdi) == 8 else 0.5)][:most],
        int(rng.integers(2**31)),
    )
    while new:
        with suppress(InputError):
            return editor.edit(scan, new, gone, seed)
        new.pop()
    return editor.edit(scan, None, gone, seed)


class RandEditTeethd(RandomizableTransform, MapTransform):
    """With probability `prob`, removes up to `most` teeth and adds missing ones, in both the image and its labels.

    Both are (1, X, Y, Z) `MetaTensor`s on one grid, whose affine stays. Put it before any crop: it finds the arch
    from the labelled teeth.

    Example:
        >>> Compose([LoadImaged(["image", "label"], ensure_channel_first=True), RandEditTeethd(prob=0.3)])
    """

    def __init__(
        self,
        prob: float = 0.5,
        most: int = 4,
        label_scheme: str | None = None,
        model: PathLike | None = None,
        device: str = "cpu",
        image: str = "image",
        label: str = "label",
    ) -> None:
        MapTransform.__init__(self, (image, label))
        RandomizableTransform.__init__(self, prob)
        self.editor, self.most, self.label_scheme = CbctEditor(model, device), most, label_scheme

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        image, labels = (data[key].detach().cpu().clone() for key in self.keys)
        volume = Volume(np.asarray(image[0]), Grid(np.array(image.affine), tuple(image.shape[1:])))
        scan = as_scan(volume, np.asarray(labels[0]), self.label_scheme, str(self.keys[1]))
        edited = random_edit(self.editor, scan, np.random.default_rng(self.R.randint(2**31)), self.most).scan
        image[0], labels[0] = torch.from_numpy(edited.image), torch.from_numpy(edited.labels)
        return dict(data) | {key: new.to(data[key].device) for key, new in zip(self.keys, (image, labels), strict=True)}
