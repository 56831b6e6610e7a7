"""Teeth and tissues by the names that data sets and segmentation tools give them."""

import re

from teeth_ops.anatomy import tissues
from teeth_ops.anatomy.numbering import SLOT_OF, is_right, is_upper, position

KINDS = (
    "central incisor",
    "lateral incisor",
    "canine",
    "first premolar",
    "second premolar",
    "first molar",
    "second molar",
    "third molar",
)
TISSUES = {
    "canal": tissues.CANAL,
    "sinus": tissues.SINUS,
    "implant": tissues.IMPLANT,
    "mandible": tissues.MANDIBLE,
    "lower jaw": tissues.MANDIBLE,
    "maxilla": tissues.MAXILLA,
    "upper jaw": tissues.MAXILLA,
}


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name.lower())


def tooth_name(fdi: int) -> str:
    return f"{'upper' if is_upper(fdi) else 'lower'} {'right' if is_right(fdi) else 'left'} {KINDS[position(fdi) - 1]}"


def tooth_named(name: str) -> int | None:
    """The FDI number of "Upper Left Canine" or "tooth_fdi23". A bare number could be of any numbering."""
    words = _words(name)
    if stated := re.search(r"fdi ?(\d\d)\b", words):
        return int(stated[1]) if int(stated[1]) in SLOT_OF else None
    return next((fdi for fdi in SLOT_OF if set(tooth_name(fdi).split()) <= set(words.split())), None)


def number_in(name: str) -> int | None:
    """The tooth number in a name such as "11", "tooth_3" or "Ref_Tag=0_FDI=11"."""
    stated = re.search(r"(?:fdi|tooth|universal)\D?(\d+)", name, re.IGNORECASE)
    numbers = [stated[1]] if stated else re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def tissue_named(name: str) -> int | None:
    return next((value for word, value in TISSUES.items() if word in _words(name)), None)
