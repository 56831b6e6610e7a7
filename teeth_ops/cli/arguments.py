"""The command's arguments. Each lands in the job's parameter of the same name."""

import argparse
import re
from typing import Any

from teeth_ops import __version__

TEETH = {"metavar": "TEETH", "nargs": "+", "action": "extend"}
OPTIONS: dict[str, dict[str, Any]] = {
    "-o --output": {"metavar": "DIR", "required": True, "help": "the folder to write to"},
    "-n": {"type": int, "help": "how many cases (default 1)"},
    "--seed": {"type": int, "help": "the same seed gives the same result (default 0)"},
    "--style": {"metavar": "PATH", "help": "a dentition, or a folder of them, whose malocclusion to imitate"},
    "--post": {"metavar": "PATH", "help": "your own aligned dentition, to make untreated states for"},
    "--overjet": {"metavar": "MM", "help": "a value, or a range such as 4:8; negative is reversed"},
    "--overbite": {"metavar": "MM", "help": "a value or a range; negative is an open bite"},
    "--crowding": {"metavar": "MM", "help": "Little's index, as a value or a range"},
    "--missing": TEETH | {"help": "exactly the teeth that are absent, such as 18,28, or none"},
    "--extract": TEETH | {"help": "teeth that are there only before treatment, such as 14,24"},
    "--format": {"choices": ("ply", "stl", "npz", "zenodo"), "help": "default ply"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--labels": {"metavar": "LABELS", "required": True, "help": "the scan's label map, with one label a tooth"},
    "--add": TEETH | {"help": "FDI numbers, such as 36"},
    "--remove": TEETH | {"help": "FDI numbers, such as 16,26; also milk teeth (55) and supernumeraries (19)"},
    "--mask": {"metavar": "PATH", "help": "the shape of the tooth to add"},
    "--dentition": {"metavar": "PATH", "help": "the crowns to use"},
    "--adapt": {"action": "store_true", "help": "first fine-tune on this scan's teeth, for a few minutes"},
    "--steps": {"type": int, "help": "sampling steps, 1 to 1000 (default: the model's own, 2 for the shipped one)"},
    "--preset": {"choices": ("laptop", "gpu", "paper"), "help": "default laptop"},
    "--init": {"metavar": "shipped|DIR", "help": "fine-tune these weights"},
    "--minutes": {"type": float, "help": "train for this long, and not for the preset's steps"},
    "--stage": {"choices": ("autoencoder", "diffusion", "style"), "help": "train this network alone"},
    "--resume": {"action": "store_true", "help": "go on from the checkpoints in the output folder"},
    "--split": {"metavar": "FILE", "help": "JSON with the case ids of train, val and test"},
    "--groups": {"metavar": "CSV", "help": "case and patient, to keep a patient on one side of the split"},
    "--label-scheme": {"choices": ("fdi", "universal", "totalsegmentator"), "help": "needed only if ambiguous"},
    "--model": {"metavar": "DIR", "help": "a folder that train wrote (default: the shipped weights)"},
    "--device": {"help": "cpu or cuda (default: the best there is)"},
    "--overwrite": {"action": "store_true", "help": "replace an earlier result"},
    "--teeth": {"type": int, "help": "how many teeth of each scan to remove and add again (default 8)"},
    "--fid-2d": {"metavar": "FILE", "help": "ResNet-18's weights for the three-plane FID, or hub to download them"},
    "--fid-3d": {"metavar": "FILE", "help": "MedicalNet ResNet-50's weights for the 3D FID, or hub to download them"},
    "--studies": {"metavar": "DIR", "required": True, "help": "the folder of cases"},
    "--host": {"help": "default 127.0.0.1; the server has no login"},
    "--port": {"type": int, "help": "default 8000"},
    "bundle": {"metavar": "BUNDLE", "help": "dental_pair_generator (or pairs), cbct_tooth_editor (or cbct)"},
    "path": {"metavar": "PATH", "help": "a dentition or a pair"},
    "image": {"metavar": "IMAGE", "help": "NIfTI, MHA, NRRD or DICOM"},
    "dataset": {"metavar": "DATASET", "nargs": "?", "default": None, "help": "your cases (default: simulated ones)"},
}
MAKING = "-o --seed --label-scheme --model --device --overwrite"
CHECKING = "DATASET -O --label-scheme --overwrite"
TRAINING = "dataset -o --preset --init --minutes --resume --split --groups --seed --label-scheme --device --overwrite"

GROUPS = {
    "pairs": "dentitions before and after orthodontic treatment",
    "cbct": "CBCT scans with teeth added or removed",
}
# command: (its job, what it does, its options)
COMMANDS = {
    "demo": ("demo", "make pairs and edit a scan with the shipped weights", "-o --device --overwrite"),
    "pairs generate": (
        "generate_pairs",
        "make pairs",
        f"-n --style --post --overjet --overbite --crowding --missing --extract --format {MAKING}",
    ),
    "pairs measure": ("measure_dentition", "print the clinical measures of a dentition", "path --json --label-scheme"),
    "pairs check": ("check_pairs", "list the problems of a data set", CHECKING),
    "pairs train": ("train_pairs", "train the pair generator", f"{TRAINING} --stage"),
    "pairs evaluate": ("evaluate_pairs", "score a model against held-out cases", f"dataset -N {MAKING}"),
    "cbct edit": (
        "edit_cbct",
        "add or remove teeth in a scan",
        f"image --labels --add --remove --mask --dentition --adapt --steps {MAKING}",
    ),
    "cbct generate": ("generate_cbct", "make whole scans with labels", f"-n --missing --dentition {MAKING}"),
    "cbct augment": (
        "augment_cbct",
        "enlarge a data set with N edited copies of each scan",
        f"DATASET -n --split --groups {MAKING}",
    ),
    "cbct check": ("check_cbct", "list the problems of a data set", CHECKING),
    "cbct train": ("train_cbct", "train the CBCT editor", TRAINING),
    "cbct evaluate": (
        "evaluate_cbct",
        "score a model on held-out scans",
        f"dataset -N --teeth --steps --fid-2d --fid-3d {MAKING}",
    ),
    "export": ("export_bundle", "write a bundle that stands alone", "bundle -o --model --overwrite"),
    "label-server": ("serve_label_app", "start MONAI Label with the CBCT editor", "--studies --host --port"),
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("teeth-ops", description="Synthetic dental data, for research.")
    parser.add_argument("--version", action="version", version=f"teeth-ops {__version__}")
    choices = {"": parser.add_subparsers(required=True, metavar="COMMAND")}
    for group, summary in GROUPS.items():
        choices[group] = (
            choices[""]
            .add_parser(group, help=summary, description=summary)
            .add_subparsers(required=True, metavar="COMMAND")
        )
    flags = {names.split()[0]: (names.split(), settings) for names, settings in OPTIONS.items()}
    flags["DATASET"] = (["dataset"], {"metavar": "DATASET", "help": "your cases"})
    flags["-N"] = (["-n"], {"type": int, "help": "the most cases to score (default 100 pairs, or 4 scans)"})
    flags["-O"] = (
        ["-o", "--output"],
        {"metavar": "DIR", "help": "for the contact sheet (default: a temporary folder)"},
    )
    for words, (job, summary, options) in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        command = choices[group].add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        command.set_defaults(job=job)
        command._negative_number_matcher = re.compile(r"-\.?\d")  # `--overbite -4:-1` is a value, not an option.
        for option in options.split():
            command.add_argument(*flags[option][0], **flags[option][1])
    return parser
