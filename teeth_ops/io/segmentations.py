"""3D Slicer's `.seg.nrrd`: cropped, perhaps in layers, and with meaning in the segments' names, not their values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from teeth_ops.anatomy import labels
from teeth_ops.anatomy.labels import LABELS, MAX_ID, MERGED_PULP, OWN_LABELS, PULP_OFFSET, Kind, is_kind
from teeth_ops.anatomy.names import number_in, tooth_named
from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike
from teeth_ops.io.label_schemes import SCHEMES, LabelScheme
from teeth_ops.io.volumes import Volume, read_layers

# What a name must hold to be each label; the first that fits counts. Those with two sides stand here as the left one.
PATTERNS = {
    r"\bimplant": labels.IMPLANT,
    r"\b(bridge|pontic)": labels.BRIDGE,
    r"\bcrowns?\b": labels.CROWN,
    r"\bpulp|\broot canal|^(?!.*(mandib|alveolar|nerve|incisive))(?=.*\d\d).*\bcanal": MERGED_PULP,
    r"\blingual canal": labels.LINGUAL_CANAL,
    r"\bmandibular incisive|(left|right) incisive canal": labels.LEFT_INCISIVE_CANAL,
    r"^(?!.*(incisive|palatine|carotid|ear\b)).*\b(canals?|nerves?|ian|iac)\b": labels.LEFT_CANAL,
    r"^(?!.*(frontal|sphenoid|ethmoid)).*\bsinus": labels.LEFT_SINUS,
    r"pharynx|\bairway": labels.PHARYNX,
    r"^(?!.*(teeth|tooth|\d)).*\b(mandible|lower jaw)": labels.MANDIBLE,
    r"^(?!.*(teeth|tooth|\d)).*\b(maxilla\b|upper jaw|upper skull)": labels.MAXILLA,
}
# What is near a tooth, and may be named by its number, but is no part of it.
BESIDE_A_TOOTH = r"\b(lesion|cyst|granuloma|abscess|pdl|ligament|socket|graft|gingiva|gum|bracket|plan)|\bbone \d"
# Where segments overlap, each kind goes over those before it.
LAYERING = (Kind.OWN, Kind.JAW, Kind.AIR_SPACE, Kind.CANAL, Kind.TOOTH, Kind.PULP, Kind.PROSTHESIS)
_BY_NAME = {label.name: value for value, label in LABELS.items()}


@dataclass(frozen=True)
class Segmentation:
    """A label map whose ids count the segments.

    Args:
        volume: The ids.
        schemes: What they mean. There are several if names such as "tooth 14" could be of several numberings.
        sideless: The ids of canals and sinuses whose names give no side. They stand as the left ones.
    """

    volume: Volume
    schemes: tuple[LabelScheme, ...]
    sideless: tuple[int, ...]


def is_segmentation(path: PathLike) -> bool:
    return str(path).lower().endswith(".seg.nrrd")


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", name).lower()).strip()


def _side(name: str) -> str | None:
    """ "l" or "r", if the name gives just one."""
    sides = {word[0] for word in re.findall(r"\b(?:left|right|l|r)\b", _words(name))}
    return sides.pop() if len(sides) == 1 else None


def value_named(name: str, numbering: LabelScheme = SCHEMES["fdi"]) -> int | None:
    """The label value of a segment's name, or None if the name is not known.

    Args:
        name: Such as "Lower Left First Molar", "right canal", "pulp 36" or "tooth 19".
        numbering: The scheme of a bare number.
    """
    words = _words(name)
    if words in _BY_NAME:
        return _BY_NAME[words]
    if re.search(BESIDE_A_TOOTH, words):
        return None
    if re.search(r"supernumerar|mesiodens", words):
        return labels.COUNTED_SUPERNUMERARIES[(number_in(name) or 0) % len(labels.COUNTED_SUPERNUMERARIES)]
    value = next((value for pattern, value in PATTERNS.items() if re.search(pattern, words)), None)
    if value not in (None, MERGED_PULP):
        return LABELS[value].mirrored if _side(name) == "r" else value
    # Slicer calls new segments "Segment_1" and so on, and a second "36" becomes "36_1".
    number = None if re.fullmatch(r"segment \d+", words) else number_in(re.sub(r"(?<=\d)_\d$", "", name))
    tooth = tooth_named(name) or numbering.values.get(number or 0, 0)
    if tooth in labels.COUNTED_SUPERNUMERARIES:  # In a name, 36 is an FDI number and not the fourth extra tooth.
        return value
    if not is_kind(tooth, Kind.TOOTH):
        return value
    return tooth if value is None else PULP_OFFSET + tooth if PULP_OFFSET + tooth in LABELS else MERGED_PULP


def _segments(path: Path) -> tuple[dict[str, np.ndarray], Volume]:
    """The flat indices of each name's voxels, and an empty label map."""
    layers, grid, header = read_layers(path)
    segments: dict[str, np.ndarray] = {}
    for key in [key.removesuffix("Name") for key in header if re.fullmatch(r"Segment\d+_Name", key)]:
        try:
            layer = layers[..., int(header.get(f"{key}Layer", 0))]
            index = np.flatnonzero(layer == int(header.get(f"{key}LabelValue", 1)))
        except (ValueError, IndexError):
            raise InputError(f"{path}: expected a layer and a value for each segment, found a damaged header") from None
        if len(index):
            name = header[f"{key}Name"]
            segments[name] = np.concatenate([segments.get(name, index[:0]), index])
    return segments, Volume(np.zeros(grid.shape, np.uint8), grid)


def read_segmentation(path: Path, numberings: Sequence[LabelScheme]) -> Segmentation:
    """Read a `.seg.nrrd`. Segments with names that are not known become the user's own labels.

    Args:
        path: The file.
        numberings: The schemes that the numbers in names such as "tooth 14" may be of.
    """
    segments, volume = _segments(path)
    meanings = {name: tuple(value_named(name, numbering) for numbering in numberings) for name in segments}
    unknown = [name for name in segments if not any(meanings[name])]
    if unknown and not any(is_kind(value or 0, Kind.TOOTH) for meaning in meanings.values() for value in meaning):
        raise InputError(
            f"{path}: expected a segment a tooth, named like 36 or lower left first molar; found {', '.join(segments)}"
        )
    if len(unknown) > len(OWN_LABELS) or len(segments) > MAX_ID:
        raise InputError(
            f"{path}: expected at most {len(OWN_LABELS)} segments whose names are not known, found {', '.join(unknown)}"
        )
    if not any(all(meanings[name][i] for name in segments.keys() - unknown) for i in range(len(numberings))):
        best = max(range(len(numberings)), key=lambda i: sum(bool(meaning[i]) for meaning in meanings.values()))
        odd = [name for name in segments if name not in unknown and not meanings[name][best]]
        raise InputError(
            f"{path}: expected teeth of one numbering, found {', '.join(odd)} among {numberings[best].name}"
        )
    own_names = dict(zip(OWN_LABELS, unknown, strict=False))
    meanings |= {name: (value,) * len(numberings) for value, name in own_names.items()}

    def kind(name: str) -> Kind:
        return LABELS[next(filter(None, meanings[name]))].kind

    ids: dict[tuple, int] = {}  # Segments that mean the same are one label.
    for name in sorted(segments, key=lambda name: next(i for i, kinds in enumerate(LAYERING) if kind(name) & kinds)):
        volume.values.flat[segments[name]] = ids.setdefault(meanings[name], len(ids) + 1)
    tables = [{key: meaning[i] for meaning, key in ids.items() if meaning[i]} for i in range(len(numberings))]
    schemes = tuple(
        LabelScheme(numbering.name, table, own_names=own_names)
        for i, (numbering, table) in enumerate(zip(numberings, tables, strict=True))
        if table not in tables[:i]
    )
    paired = (labels.LEFT_CANAL, labels.LEFT_SINUS)
    sideless = {ids[meanings[name]] for name in segments if meanings[name][0] in paired and not _side(name)}
    return Segmentation(volume, schemes, tuple(sideless))
