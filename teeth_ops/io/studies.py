"""What a MONAI Label studies folder records about the label maps in it."""

from pathlib import Path
from typing import Any

from teeth_ops.io.files import read_json
from teeth_ops.io.fingerprints import fingerprint_of

INDEX = "datastore_v2.json"  # MONAI Label's list of the folder's cases


def scheme_record(labels: Path, scheme: str) -> dict[str, str]:
    """The label info that says which scheme a file is in. It does not hold for a file that is put in its place."""
    return {"label_scheme": scheme, "fingerprint": fingerprint_of([labels])}


def _has_totalsegmentator_ids(segments: Any) -> bool:
    """Whether the segments that 3D Slicer submitted begin with the tissues, and then each tooth in its place."""
    teeth = [f"{quadrant}{position} " for quadrant in range(1, 5) for position in range(1, 9)]
    named = {(segment.get("idx"), str(segment.get("name"))[:3]) for segment in segments}
    return named >= set(enumerate(teeth, start=11))


def studies_scheme(labels: Path) -> str | None:
    """The scheme of `STUDIES/labels/TAG/ID.nii.gz` if the label server saved that file, or None."""
    folder = labels.absolute().parent
    index = folder.parent.parent / INDEX
    if folder.parent.name != "labels" or not index.is_file():
        return None
    for name, case in read_json(index)["objects"].items():
        stored = case["labels"].get(folder.name)
        if stored and name + stored["ext"] == labels.name:
            info = stored["info"]
            if "fingerprint" in info:
                return info.get("label_scheme") if info["fingerprint"] == fingerprint_of([labels]) else None
            # Version 0.3.0 kept submissions as they came, and a result's scheme with its image.
            if info.get("label_info"):
                return "totalsegmentator" if _has_totalsegmentator_ids(info["label_info"]) else None
            return case["image"]["info"].get("label_scheme") if info.get("synthetic") else None
    return None
