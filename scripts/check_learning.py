"""Shows that each kind of network learns what it is for. Too slow for the tests; exits 1 if a check fails."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from teeth_ops.anatomy.numbering import SLOTS
from teeth_ops.bundle import read_config, run_job
from teeth_ops.cbct.editor import CbctEditor
from teeth_ops.cbct.phantom.head import Phantom
from teeth_ops.cbct.phantom.scanner import HOUNSFIELD
from teeth_ops.cbct.simulated import field_of_view, simulated_scan
from teeth_ops.io.shipped import CBCT, PAIRS
from teeth_ops.pictures.scans import grey
from teeth_ops.pictures.sheet import sheet

SPACING = 2.0
COARSE = {
    "spacing": SPACING,
    "size": [40, 40, 24],
    "crop": [40, 40, 24],
    "default_cases": 160,
    "network_def#guided": False,
    "network_def#channels": [32, 48, 64],
    "train#diffusion#batch_size": 4,
    "train#diffusion#cpu_amp": False,
    "train#diffusion#objective#bias": 3,
    "train#diffusion#learning_rate": 0.003,
    "val_interval": 1000,
}


def presence_bits(folder: Path, steps: int, picture: Path | None) -> bool:
    """A whole-volume model with no guide, asked for random teeth in held-out phantoms that have other random teeth."""
    run_job(CBCT, "train", output_dir=folder, resume=True, **COARSE, **{"train#diffusion#steps": steps})
    editor, grid, rng = CbctEditor(folder), field_of_view(SPACING), np.random.default_rng(0)
    right: dict[tuple[bool, bool], list[bool]] = {
        (had, wanted): [] for had in (False, True) for wanted in (False, True)
    }
    rows = []
    for number in editor.bank.held_out_numbers:
        phantom = Phantom(editor.bank.crowns(number), 2**31 + number)
        had = [fdi for fdi in SLOTS if rng.random() < 0.7]
        wanted = [fdi for fdi in SLOTS if (fdi in had) != (rng.random() < (0.2 if fdi in had else 0.5))]
        scan, full, bare = (simulated_scan(phantom, teeth, grid, rng) for teeth in (had, SLOTS, []))
        edited = editor.edit(scan, set(wanted) - set(had), set(had) - set(wanted)).scan
        for fdi in SLOTS:  # Is the site nearer to the phantom drawn with the tooth, or to the one without?
            site = full.labels == fdi
            there = edited.image[site].mean() > (full.image[site].mean() + bare.image[site].mean()) / 2
            right[fdi in had, fdi in wanted].append(there == (fdi in wanted))
        views = {"scan": scan, "edited": edited, "wanted": simulated_scan(phantom, wanted, grid, rng)}
        lower = {name: HOUNSFIELD.scaled(view.image[..., 12:19].mean(2)).T[::-1] for name, view in views.items()}
        rows.append([(name, grey(ndimage.zoom(view, 4, order=1))) for name, view in lower.items()])
    names = ("left absent", "added", "removed", "kept")
    print(
        *(f"{name}: {sum(found)} of {len(found)}" for name, found in zip(names, right.values(), strict=True)), sep="\n"
    )
    if picture:
        sheet([a + b for a, b in zip(rows[:4], rows[4:8], strict=True)], dark=True).save(picture)
    return all(np.mean(found) >= 0.9 for found in right.values())


def paper_presets(folder: Path) -> bool:
    """One training step of every `paper` network, with a smaller batch, and for CBCT a 64³ volume."""
    one_step = {
        f"train#{stage}#{key}": value
        for stage in ("autoencoder", "diffusion", "style")
        for key, value in (("epochs", 0), ("steps", 1), ("batch_size", 2))
    }
    small = {"size": [64, 64, 64], "spacing": 1.2, "train#diffusion#steps": 1}
    for bundle, settings, networks in (
        (PAIRS, one_step, ("autoencoder_def", "network_def", "style_def")),
        (CBCT, small, ("network_def",)),
    ):
        config = read_config(bundle, "train", "paper", output_dir=folder / bundle, default_cases=3, **settings)
        before = {
            name: torch.nn.utils.parameters_to_vector(config.get_parsed_content(name).parameters()).detach()
            for name in networks
        }
        config.get_parsed_content("job").run()
        for name, weights in before.items():
            after = torch.nn.utils.parameters_to_vector(config.get_parsed_content(name).parameters()).cpu()
            print(f"{bundle} {name}: {len(weights):,} parameters, {int((after != weights).sum()):,} changed")
            if torch.equal(after, weights) or not after.isfinite().all():
                return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("presence", "paper"))
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--keep", type=Path, help="a folder to train in, and to resume from")
    parser.add_argument("--picture", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        sys.exit(
            not (paper_presets(folder) if args.check == "paper" else presence_bits(folder, args.steps, args.picture))
        )
