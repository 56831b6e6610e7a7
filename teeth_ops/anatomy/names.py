"""Teeth by the names that files, data sets and segmentation tools give them."""

import re
from collections import Counter
from collections.abc import Sequence

from teeth_ops.anatomy.numbering import MILK_TEETH, SLOTS

_PALMER_QUADRANTS = {"ur": 1, "ul": 2, "ll": 3, "lr": 4}
_UPPER = r"upper|maxill\w*|superior"
_LOWER = r"lower|mandib\w*|inferior"
_MILK = r"milk|primary|deciduous|baby"
#: What each position from the midline is called. Of two that match, the first counts.
_KINDS = {
    1: r"central|(first|1 st) incisor",
    2: r"lateral|(second|2 nd) incisor",
    3: r"canine|cuspid|eye ?tooth",
    4: r"(first|1 st|1) (pre ?molar|bicuspid)|(pre ?molar|bicuspid) 1",
    5: r"(second|2 nd|2) (pre ?molar|bicuspid)|(pre ?molar|bicuspid) 2",
    6: r"(first|1 st|1) molar|molar 1",
    7: r"(second|2 nd|2) molar|molar 2",
    8: r"(third|3 rd|3) molar|molar 3|wisdom",
}
#: The Universal system letters milk teeth A to T, around the mouth from the upper right.
_MILK_LETTERS = dict(
    zip("abcdefghijklmnopqrst", (*range(55, 50, -1), *range(61, 66), *range(75, 70, -1), *range(81, 86)), strict=True)
)
# What file managers and people add to a name: "11 (1)", "11 - Copy 2", "11_v2", "11_rev3".
_COPY_MARK = re.compile(r"(?<=.)\(\d\)\s*$|(?<![a-z])(?:copy|v|ver|version|rev)[ _-]?\d+(?:\.\d+)*", re.IGNORECASE)
_TIME_MARK = re.compile(r"(?<![a-z])t\d(?!\d)", re.IGNORECASE)
_NUMBER = re.compile(r"[^\W\d_]*\d+(?:\.\d+)*")


def name_words(name: str) -> list[str]:
    """The words and numbers of a name, in lower case: `UpperJaw_12b` has `upper`, `jaw`, `12` and `b`."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _says(words: str, pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", words))


def _unmarked(name: str) -> str:
    """Without the marks of a copy, a version or a time point, unless such a mark is the name's only number."""
    for mark in (_COPY_MARK, _TIME_MARK):
        rest = mark.sub(" ", name)
        name = rest if re.search(r"\d", rest) else name
    return name


def quadrant_named(name: str) -> int | None:
    """The FDI quadrant, 1 to 4, of a name such as "upper_left_6" or "Right Mandibular Canine"."""
    words = " ".join(name_words(name))
    upper = _says(words, _UPPER)
    right = _says(words, "right")
    if upper != _says(words, _LOWER) and right != _says(words, "left"):
        return _PALMER_QUADRANTS[("u" if upper else "l") + ("r" if right else "l")]
    return next((quadrant for letters, quadrant in _PALMER_QUADRANTS.items() if _says(words, letters)), None)


def _spelled_out(name: str, words: str) -> int | None:
    quadrant = quadrant_named(name)
    # "First" may stand apart from its noun, as in "first upper left molar".
    kind = re.sub(rf"\b(?:{_UPPER}|{_LOWER}|{_MILK}|permanent|left|right) ", "", f"{words} ")
    place = next((place for place, pattern in _KINDS.items() if _says(kind, pattern)), None)
    if quadrant is None or place is None:
        return None
    if _says(words, _MILK):  # Milk molars stand where the premolars will.
        return 10 * (quadrant + 4) + (place - 2 if place > 5 else place)
    return 10 * quadrant + place


def tooth_named(name: str) -> int | None:
    """The FDI number of a name that leaves no doubt about its numbering, with 51 to 85 for milk teeth.

    Args:
        name: Such as "tooth_fdi23", "UL3" or "LLE" (Palmer), "2.3", "Upper Left Canine" or "maxillary left cuspid".
            A bare number could be of any numbering, and gives None.
    """
    words = " ".join(name_words(name))
    if stated := re.search(r"\bfdi (\d \d\b|\d+)", words):
        fdi: int | None = int(stated[1].replace(" ", ""))
    elif spelled := _spelled_out(name, words):
        fdi = spelled
    elif palmer := re.search(r"\b(ur|ul|ll|lr) ?([1-8a-e])\b", words):
        quadrant = _PALMER_QUADRANTS[palmer[1]]
        fdi = 10 * quadrant + int(palmer[2]) if palmer[2].isdigit() else 10 * (quadrant + 4) + int(palmer[2], 16) - 9
    elif dotted := re.search(r"(?<!\d)(?<!\d\.)([1-8])\.([1-8])(?!\.?\d)", _unmarked(name)):
        fdi = int(dotted[1] + dotted[2])
    else:
        lettered = re.search(r"\b(?:tooth|universal) ([a-t])$", words)
        fdi = _MILK_LETTERS[lettered[1]] if lettered and number_in(name) is None else None
    return fdi if fdi in SLOTS + MILK_TEETH else None


def number_in(name: str) -> int | None:
    """The tooth number, of whatever numbering, in a name such as "11", "tooth_3", "Tag=0_FDI=11" or "11_v2 (1)"."""
    name = _unmarked(name)
    stated = re.search(r"(?:fdi|tooth|universal)\D?(\d+)", name, re.IGNORECASE)
    numbers = [stated[1]] if stated else re.findall(r"\d+", re.sub(r"(?<=\d)\.\d{3}$", "", name))  # Blender's 11.001
    return int(numbers[-1]) if numbers else None


def without_shared_numbers(names: Sequence[str]) -> list[str]:
    """The names of one person's teeth, without the numbers that most of them have: those of a case or a date."""
    found = [Counter(_NUMBER.findall(name)) for name in names]
    holders = Counter((number, nth) for counts in found for number in counts for nth in range(counts[number]))
    shared = [number for (number, _), count in holders.items() if count > max(len(names) / 2, 2)]
    stripped = []
    for name in names:
        for number in shared:
            name = re.sub(rf"(?<![^\W_]){re.escape(number)}(?!\.?\d)", "", name, count=1)
        stripped.append(name)
    return stripped
