"""Turns a model into a bundle that stands alone, laid out as the MONAI Model Zoo asks."""

import hashlib
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from teeth_ops import __version__, options
from teeth_ops.io.files import PathLike, claim, read_json, staged, write_json
from teeth_ops.io.model_folder import ModelFolder
from teeth_ops.io.shipped import CBCT, PAIRS, bundle_root, model_path

NAMES = {"pairs": PAIRS, "cbct": CBCT, PAIRS: PAIRS, CBCT: CBCT}
LARGEST_FILE = 25_000_000  # the Model Zoo's limit
# The config id that builds each part of a model.
PART_IDS = {
    "model": "network_def",
    "autoencoder": "autoencoder_def",
    "style": "style_def",
    "templates": "templates",
    "sampler": "sampler",
}
NOT_NEEDED = {"cli", "label_app", "jobs.py", "export.py", "__pycache__"}


def _renamed(text: str) -> str:
    """In a bundle, the package is called `scripts`."""
    return re.sub(r"\bteeth_ops(?=\.\w| import )", "scripts", text)


def _copy_code(target: Path, bundle: str) -> None:
    package, unwanted = Path(__file__).parent, NOT_NEEDED | {"cbct" if bundle == PAIRS else "pairs"}
    for file in (*package.rglob("*.py"), *package.rglob("*.html")):
        if (relative := file.relative_to(package)).parts[0] not in unwanted:
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            (target / relative).write_text(_renamed(file.read_text("utf-8")), "utf-8")
    (target / "__init__.py").write_text(
        f'"""The code of this bundle, from teeth-ops."""\n\n__version__ = "{__version__}"\n'
    )


def _fit_configs(configs: Path, description: dict[str, Any]) -> None:
    """Make `train.json` and `metadata.json` describe this model, whichever preset trained it."""
    sizes, metadata = description["parts"], read_json(configs / "metadata.json")
    presets = [name for name in ("gpu", "paper") if description.get("preset") == name]
    parser = ConfigParser()
    parser.read_config([configs / f"{name}.json" for name in ("train", *presets)])
    train = {key: value for key, value in parser.get().items() if key != "_meta_"}
    for part in sizes.keys() & PART_IDS.keys():
        train[PART_IDS[part]] |= sizes[part]
    write_json(configs / "train.json", train)

    network, formats = sizes["model"], metadata["network_data_format"]
    windowed = "size" in network
    shape = [side // 2 for side in network["size"]] if windowed else network["shape"][1:]
    channels = (8, 8 + 8 * network["guided"]) if windowed else network["shape"][:1] * 2
    for tensor, count in zip((formats["inputs"]["image"], formats["outputs"]["pred"]), channels, strict=True):
        tensor |= {"spatial_shape": shape, "num_channels": count}
    write_json(configs / "metadata.json", metadata)


def _own_card(bundle: str, description: dict[str, Any]) -> str:
    """The shipped card's figures are not this model's."""
    cases = {part: len(names) for part, names in (description.get("split") or {}).items()}
    figures = [
        f"| {key} | {name} | {value:.4g} |"
        for key, values in description.items()
        if key.endswith("training")
        for name, value in values.items()
    ]
    return "\n".join([
        f"# {bundle}: a model trained with teeth-ops {description['version']}",
        "",
        "Research software, not a medical device. Before you publish it, describe your data and its licence here.",
        "`shipped_model.md` says how to run the bundle, and the method's limits. Its figures are not this model's.",
        "",
        f"Cases: {', '.join(f'{count} {part}' for part, count in cases.items()) or 'phantoms only'}. "
        "Templates, phantoms and any starting weights derive from the data in `data_license.txt`.",
        "",
        "| Stage | Last validation | Value |",
        "|---|---|---|",
        *figures,
        "",
    ])  # fmt: skip


def export_bundle(name: str, output: PathLike, model: PathLike | None, overwrite: bool) -> Path:
    """Write `<bundle>/` and `<bundle>.zip` in `output`, and return the folder."""
    bundle = NAMES[options.one_of(name, "bundle", tuple(NAMES))]
    source, shipped = (ModelFolder(model_path(path, bundle), bundle) for path in (model, None))
    description, target = source.description(), Path(output) / bundle
    for part in shipped.description()["parts"]:
        source.sizes(part)  # A model with a stage missing is of no use to anyone.
    claim([target, target.with_suffix(".zip")], overwrite, [source.path, bundle_root(bundle)])

    with staged(target) as draft:
        shutil.copytree(bundle_root(bundle), draft, ignore=shutil.ignore_patterns("models", "runs", "eval"))
        for config in (draft / "configs").glob("*.json"):
            config.write_text(_renamed(config.read_text()))
        _fit_configs(draft / "configs", description)
        _copy_code(draft / "scripts", bundle)
        # Case ids may be patients', and a bundle is for others.
        own = source.digest() != shipped.digest()
        withheld = {"split": None} | ({"split_withheld": True} if own and description.get("split") else {})
        write_json(draft / "models" / "model.json", description | withheld)
        weights = [Path(shutil.copy(source.path / f"{part}.pt", draft / "models")) for part in description["parts"]]
        if own:
            (draft / "docs" / "README.md").rename(draft / "docs" / "shipped_model.md")
            (draft / "docs" / "README.md").write_text(_own_card(bundle, description))
        if large := [file for file in weights if file.stat().st_size > LARGEST_FILE]:
            entries = (
                f'  - path: "models/{file.name}"\n    url: ""  # where you host it\n'
                f'    hash_val: "{hashlib.sha256(file.read_bytes()).hexdigest()}"\n    hash_type: "sha256"\n'
                for file in large
            )
            (draft / "large_files.yml").write_text("large_files:\n" + "".join(entries))
    with staged(target.with_suffix(".zip")) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(target.rglob("*")):
            archive.write(file, file.relative_to(target.parent))
    return target
