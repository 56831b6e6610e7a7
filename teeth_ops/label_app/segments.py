"""3D Slicer's segments. Whatever ids it is told, a segment's value is its place in the list of names, from 1."""

from typing import Any

from teeth_ops.anatomy.labels import LABELS
from teeth_ops.errors import InputError
from teeth_ops.io.label_schemes import SCHEMES, LabelScheme
from teeth_ops.io.segmentations import value_named

SHOWN = SCHEMES["totalsegmentator"]  # It has an id for every label, and no gaps.
LEFT_OUT = 3  # Slicer counts a background and two scribble segments in `idx`, but leaves them out of the file.


def label_names(scheme: LabelScheme = SHOWN) -> dict[str, int]:
    """Each label's name and id, in the order of the ids."""
    return {LABELS[value].name: key for key, value in sorted(scheme.values.items())}


def submitted_scheme(segments: Any, ids: list[int]) -> LabelScheme:
    """What the ids of a submitted label map mean. Its user may have deleted, renamed or reordered segments.

    Args:
        segments: The request's `label_info`, a list of `{"name", "idx"}`.
        ids: Those that occur in the label map.
    """
    try:
        names = {int(segment["idx"]): str(segment["name"]) for segment in segments}
    except (KeyError, TypeError, ValueError):
        raise InputError("label_info: expected a list of segments, each with a name and an idx") from None
    if max(ids, default=0) <= len(names) and list(names) == sorted(names) and max(names) <= len(names) + LEFT_OUT:
        names = dict(enumerate(names.values(), start=1))
    values = {key: value_named(names.get(key, "")) or 0 for key in ids}
    if unknown := [names.get(key, f"id {key}") for key, value in values.items() if not value]:
        raise InputError(
            f"expected segments named like 36 or left canal, found {', '.join(unknown)}; "
            'use a segment such as "own label 240" for anything else'
        )
    return LabelScheme(SHOWN.name, values)
