"""The label schemes of CBCT data sets, and their translation to the package's own values."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from teeth_ops import options
from teeth_ops.anatomy.names import tooth_named
from teeth_ops.anatomy.numbering import NUMBERINGS, SLOTS, listed
from teeth_ops.anatomy.schemes import best_scheme, numbering_misfit
from teeth_ops.anatomy.tissues import CANAL
from teeth_ops.errors import InputError
from teeth_ops.io.files import read_json

MAX_ID = 255
LARGEST_TOOTH = 3000.0  # mm³
MERGED_PULP = 150
TISSUE_NAMES = (
    "background",
    "mandible",
    "maxilla",
    "left_canal",
    "right_canal",
    "left_sinus",
    "right_sinus",
    "pharynx",
    "bridge",
    "crown",
    "implant",
)
_TISSUES = {value: value for value in range(1, 11)}


@dataclass(frozen=True)
class LabelScheme:
    """`tissues` maps ids to the values of `anatomy.tissues`, and `pulps` to their teeth's FDI numbers."""

    name: str
    tissues: Mapping[int, int]
    pulps: Mapping[int, int]

    @property
    def teeth(self) -> dict[int, int]:
        return NUMBERINGS[self.name]

    @cached_property
    def table(self) -> np.ndarray:
        """Each id's own value, with a pulp counted as its tooth."""
        table, values = np.zeros(MAX_ID + 1, np.uint8), {**self.tissues, **self.pulps, **self.teeth}
        table[list(values)] = list(values.values())
        return table

    def id_of(self, value: int) -> int:
        """The id of a tooth or a tissue, or 0 if the scheme has none."""
        return next((key for key, own in (*self.teeth.items(), *self.tissues.items()) if own == value), 0)

    def name_of(self, key: int) -> str:
        if key in self.teeth or key in self.pulps:
            return f"tooth_fdi{self.teeth[key]}" if key in self.teeth else f"pulp_fdi{self.pulps[key]}"
        return TISSUE_NAMES[key] if key < len(TISSUE_NAMES) else f"label_{key}"

    def pulp_of(self, fdi: int) -> int:
        return next((key for key, own in self.pulps.items() if own == fdi), 0)


SCHEMES = {
    "fdi": LabelScheme("fdi", _TISSUES | dict.fromkeys((103, 104, 105), CANAL), {100 + fdi: fdi for fdi in SLOTS}),
    "totalsegmentator": LabelScheme(
        "totalsegmentator", _TISSUES | dict.fromkeys((43, 44, 45), CANAL), dict(enumerate(sorted(SLOTS), start=46))
    ),
    # Ids above 32 are supernumerary teeth, which an added one must stay out of.
    "universal": LabelScheme("universal", dict.fromkeys(range(33, 49), 9), {}),
}


def recorded_scheme(labels: Path) -> str | None:
    """The scheme that the record beside a label map names, or that fits the names in its set's `dataset.json`."""
    record, dataset = labels.with_name("edit.json"), labels.absolute().parent.parent / "dataset.json"
    if record.exists() and labels.name == "labels.nii.gz":
        return read_json(record).get("label_scheme")
    names = (
        read_json(dataset).get("labels", {})
        if dataset.exists() and labels.absolute().parent.name.lower().startswith("label")
        else {}
    )
    # nnU-Net 2 maps names to ids, and nnU-Net 1 ids to names.
    entries = [
        (value, key) if key.isdecimal() and isinstance(value, str) else (key, value) for key, value in names.items()
    ]
    teeth = {
        int(key): fdi
        for name, key in entries
        if str(key).isdecimal() and "pulp" not in name.lower() and (fdi := tooth_named(name))
    }
    fitting = [scheme.name for scheme in SCHEMES.values() if teeth.items() <= scheme.teeth.items()]
    if not fitting:
        raise InputError(f"{dataset}: expected the tooth ids of one of the schemes {', '.join(SCHEMES)}, found others")
    return fitting[0] if len(fitting) == 1 else None


def find_scheme(
    name: str | None, centres: Mapping[int, np.ndarray], volumes: Mapping[int, float], source: str
) -> LabelScheme:
    """The scheme `name`, or the only one that fits labels with these centres and volumes in mm³."""
    fitting = {}
    for scheme in [SCHEMES[options.one_of(name, "label scheme", tuple(SCHEMES))]] if name else SCHEMES.values():
        teeth = {scheme.teeth[key]: centre for key, centre in centres.items() if key in scheme.teeth}
        unknown = {key for key in centres if not scheme.table[key] and key != MERGED_PULP}
        if (name or not unknown) and all(volumes[key] < LARGEST_TOOTH for key in centres if key in scheme.teeth):
            fitting[scheme.name] = numbering_misfit(teeth) if teeth else 0.0
    if set(centres) <= {1, 2, 3, 4, 5} and any(volumes.get(key, 0) > LARGEST_TOOTH for key in (3, 4)):
        raise InputError(
            f"{source}: expected one label a tooth, found one an arch; docs/data.md says how to get per-tooth labels"
        )
    if name and not fitting:
        raise InputError(f"{source}: expected {name} labels, found a tooth's id on something larger than any tooth")
    if (
        not any(key in scheme.teeth for key in centres for scheme in map(SCHEMES.__getitem__, fitting))
        and "fdi" in fitting
    ):
        return SCHEMES[name or "fdi"]  # Jaws without teeth.
    return SCHEMES[best_scheme(fitting, f"{source} (ids {listed(centres)})")]
