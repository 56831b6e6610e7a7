"""Which cases of a data set a model may be scored on."""

from collections.abc import Mapping

from teeth_ops.errors import InputError
from teeth_ops.io.model_folder import ModelFolder


def held_out(model: ModelFolder, parts: Mapping[str, str | None], least: int) -> tuple[list[str], list[str]]:
    """The cases to score, and those that the model trained on. `parts` is the data set's own split.

    A data set that shares no id with the model's stored split is new to it: its test part counts, or else all of it.
    """
    split = model.description().get("split") or {}
    if any(name in parts for names in split.values() for name in names):
        chosen = [name for name in split["test"] if name in parts]
        if not split["test"]:  # The model's own cases were all used, so only a test part from outside them is left.
            used = {*split["train"], *split["val"]}
            chosen = [name for name, part in parts.items() if part == "test" and name not in used]
    else:
        chosen = [name for name, part in parts.items() if part == "test"]
        if not chosen and model.description().get("split_withheld"):
            raise InputError(f"{model.path}: an exported model stores no split, so the data set needs a test part")
        chosen = chosen or list(parts)
    if len(chosen) < least:
        raise InputError(
            f"{model.path}: expected at least {least} cases that this model held out, found {len(chosen)} among the "
            f"data set's {len(parts)}; train with a --split that names test cases"
        )
    return chosen, [name for name in split.get("train", []) if name in parts]
