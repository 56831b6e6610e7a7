"""Measures the CBCT editor on held-out phantoms, or on a labelled scan, and prints the figures as JSON."""

import argparse
import json
import os
from collections import defaultdict
from dataclasses import replace
from functools import cache, lru_cache
from multiprocessing import get_context

import numpy as np
from scipy import ndimage
from skimage.metrics import structural_similarity

from teeth_ops.anatomy.grid import Box
from teeth_ops.anatomy.numbering import SLOTS, twin
from teeth_ops.anatomy.tissues import DENTINE_LEVEL, FIRST_TOOTH, SOFT_LEVEL
from teeth_ops.cbct.editor import CbctEditor
from teeth_ops.cbct.phantom.head import Phantom
from teeth_ops.cbct.phantom.scanner import HOUNSFIELD
from teeth_ops.cbct.scan import Scan, read_scan
from teeth_ops.cbct.simulated import field_of_view, simulated_scan
from teeth_ops.cbct.sites import Sites, mask_shape
from teeth_ops.errors import InputError
from teeth_ops.transforms.fill import fill_cavities

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model")
parser.add_argument("--scan", nargs=2, metavar=("IMAGE", "LABELS"), help="remove and add each tooth of this scan")
parser.add_argument("--repeats", type=int, default=3, help="phantoms for each of the 32 positions")
parser.add_argument("--tuning", action="store_true", help="use training dentitions, and leave the held-out ones unseen")
args = parser.parse_args()

# (gain, offset, data type) from Hounsfield-like units
UNITS = {"HU": (1, 0, np.int16), "12-bit": (0.45, 800, np.uint16), "8-bit": (0.036, 55, np.uint8)}


@cache
def editor() -> CbctEditor:
    return CbctEditor(args.model, "cpu")


def dice(a: np.ndarray, b: np.ndarray) -> float:
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def psnr(error: np.ndarray) -> float:
    """For errors on a scale on which air to enamel spans 2."""
    return 10 * np.log10(4 / np.mean(error**2))


def stored(scan: Scan, units: str) -> Scan:
    gain, offset, kind = UNITS[units]
    values = np.clip(
        np.round(gain * scan.image + offset), np.iinfo(kind).min, 4095 if units == "12-bit" else np.iinfo(kind).max
    )
    return Scan(replace(scan.volume, values=values.astype(kind)), scan.labels, scan.scheme)


@lru_cache(1)
def patient(number: int) -> tuple[Phantom, Scan]:
    """Training seeds are below 2³¹, so this anatomy and contrast are new."""
    bank, rng = editor().bank, np.random.default_rng(number)
    dentitions = bank.training_numbers if args.tuning else bank.held_out_numbers
    phantom = Phantom(bank.crowns(dentitions[number % len(dentitions)]), 2**31 + number + 1000 * args.tuning)
    phantom.fillings -= set(SLOTS[number % 4 :: 4])  # those that are scored
    return phantom, simulated_scan(phantom, SLOTS, field_of_view(0.4), rng)


def dentine(scan: Scan, box: Box, teeth: np.ndarray) -> float:
    """The mean under the enamel and outside the pulp: the middle half of the values deeper than 0.8 mm."""
    values = np.sort(scan.image[box][ndimage.distance_transform_edt(teeth, scan.grid.spacing) > 0.8])
    return values[len(values) // 4 : 3 * len(values) // 4].mean() if len(values) else np.nan


def grain(image: np.ndarray, where: np.ndarray) -> float:
    """A robust SD of what is left after smoothing."""
    rest = (image - ndimage.gaussian_filter(image.astype(float), 0.8))[where]
    return 1.4826 * np.median(np.abs(rest - np.median(rest)))


def appearance(before: Scan, after: Scan, fdi: int, span: float) -> dict[str, float]:
    box = after.grid.box(after.teeth[fdi], 12)
    labels, changed = after.anatomy(box), before.image != after.image
    tooth, others = labels == fdi, (labels != fdi) & (labels >= FIRST_TOOTH)
    near = ndimage.distance_transform_edt(~tooth, after.grid.spacing) <= 3
    inner = [ndimage.binary_erosion(mask, iterations=2) for mask in (tooth, others)]
    return {
        "dentine error, % of span": 100 * abs(dentine(after, box, tooth) - dentine(after, box, others)) / span,
        "noise error, %": 100 * abs(grain(after.image[box], inner[0]) / grain(after.image[box], inner[1]) - 1),
        "voxels changed beyond 3 mm": changed.sum() - changed[box][near].sum(),
    }


def phantom_tooth(job: tuple[int, int]) -> dict[str, float]:
    number, fdi = job
    phantom, full = patient(number)
    box = full.grid.box(full.teeth[fdi], 5)
    grid, rng, units = full.grid.cropped(box), np.random.default_rng(job), list(UNITS)[number % 3]
    drawing = phantom.draw(grid, set(SLOTS) - {fdi})
    drawing.metal = [phantom.filling(other) for other in phantom.fillings]
    clean, scans = {}, {}
    for state in ("without", "with"):
        if state == "with":
            drawing.add(fdi)
        clean[state], scans[state] = (
            drawing.image(),
            Scan(replace(full.volume, values=full.image.copy()), full.labels.copy(), full.scheme),
        )
        scans[state].image[box] = HOUNSFIELD.unscaled(phantom.scanner.noisy(clean[state], grid, rng)).round()
        scans[state].labels[box] = drawing.labels
    true, to_two = scans["with"].labels == fdi, 2 / (phantom.scanner.enamel - phantom.scanner.air)
    inside, gap = true[box], scans["without"]

    def made(scan: Scan, **request: object) -> tuple[np.ndarray, np.ndarray]:
        edited = editor().edit(scan, noise=False, **request).scan
        return (edited.image[box] - HOUNSFIELD.soft) / HOUNSFIELD.gain + SOFT_LEVEL, edited.labels == fdi

    def scores(name: str, image: np.ndarray) -> dict[str, float]:
        similarity = structural_similarity(to_two * image, to_two * clean["with"], data_range=2, full=True)[1]
        return {
            f"PSNR, {name}": psnr(to_two * (image - clean["with"])[inside]),
            f"SSIM, {name}": similarity[inside].mean(),
        }

    figures = scores("given the mask", made(gap, add=fdi, shapes={fdi: mask_shape(true, full.grid, "mask")})[0])
    figures |= scores("left out", clean["without"]) | scores(
        "painted flat", np.where(inside, DENTINE_LEVEL, clean["without"])
    )
    site = ndimage.distance_transform_edt(~inside, grid.spacing) < 1.0
    healed = {"network": made(scans["with"], remove=fdi)[0], "fill": fill_cavities(clean["with"], inside)}
    figures |= {
        f"removal MSE, {name}": np.mean((to_two * (image - clean["without"]))[site] ** 2)
        for name, image in healed.items()
    }
    figures["Dice, guess"] = dice(Sites(gap, editor().bank, 0).propose(fdi).mask(grid.moved(gap.frame)) > 0.5, inside)
    try:
        image, mask = made(gap, add=fdi)
    except InputError:
        return figures | {"Dice": 0.0, "refused": 1}
    before, span = stored(gap, units), 2 / to_two * HOUNSFIELD.gain * UNITS[units][0]
    looks = appearance(before, editor().edit(before, add=fdi).scan, fdi, span)
    looks |= {
        f"{key} ({kind})": looks[key]
        for key in list(looks)[:2]
        for kind in (units, "metal" if phantom.fillings else "no metal")
    }
    return figures | scores("added", image) | looks | {"Dice": dice(mask, true), "refused": 0}


def whole_dentition(number: int) -> dict[str, float]:
    phantom, full = patient(number)
    phantom.fillings.clear()
    teeth = [fdi for fdi in SLOTS if fdi % 10 < 8]
    true, bare = (
        simulated_scan(phantom, teeth, full.grid, None),
        simulated_scan(phantom, [], full.grid, np.random.default_rng(number)),
    )
    try:
        edited = editor().edit(bare, add=teeth, noise=False).scan
    except InputError:
        return {"refused": 1}
    area, to_two = edited.image != bare.image, 2 / (phantom.scanner.enamel - phantom.scanner.air) / HOUNSFIELD.gain
    return {
        "refused": 0,
        "PSNR": psnr(to_two * (edited.image - true.image)[area]),
        "PSNR, left out": psnr(to_two * (simulated_scan(phantom, [], full.grid, None).image - true.image)[area]),
        "Dice": np.mean([dice(edited.labels == fdi, true.labels == fdi) for fdi in teeth]),
    }


@cache
def real_scan() -> Scan:
    return read_scan(*args.scan)


def real_tooth(fdi: int) -> dict[str, float]:
    scan = real_scan()
    true, gap = scan.anatomy() == fdi, editor().edit(scan, remove=fdi).scan
    variants = {
        "Dice": gap,
        "Dice, no bone labels": Scan(gap.volume, gap.labels * (gap.anatomy() >= FIRST_TOOTH), gap.scheme),
        "Dice, no twin": editor().edit(gap, remove=twin(fdi)).scan if twin(fdi) in gap.teeth else gap,
    }
    figures = {
        "Dice, guess": dice(Sites(gap, editor().bank, 0).propose(fdi).mask(gap.grid.moved(gap.frame)) > 0.5, true)
    }
    for name, before in variants.items():
        try:
            after = editor().edit(before, add=fdi).scan
        except InputError:
            figures[name] = 0.0
            continue
        figures[name] = dice(after.anatomy() == fdi, true)
        if name == "Dice":
            figures |= appearance(
                before, after, fdi, np.percentile(scan.image[true], 97) - np.percentile(scan.image, 0.1)
            )
    return figures


def report(name: str, rows: list[dict], teeth: list[int] | None = None) -> None:
    columns = defaultdict(list)
    for row in rows:
        for key, value in row.items():
            columns[key].append(value)
    means = {key: np.nanmean(values) for key, values in sorted(columns.items())}
    if teeth:
        by_tooth = {
            fdi: np.mean([row["Dice"] for row, own in zip(rows, teeth, strict=True) if own == fdi]) for fdi in teeth
        }
        means |= {f"Dice of {fdi}": by_tooth[fdi] for fdi in sorted(by_tooth, key=by_tooth.get)[:4]}
    print(name, json.dumps({key: round(float(value), 4) for key, value in means.items()}, indent=1), flush=True)


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # one case a core
    with get_context("spawn").Pool() as pool:
        if args.scan:
            teeth = sorted(real_scan().teeth)
            return report("scan", pool.map(real_tooth, teeth), teeth)
        jobs = [(number, fdi) for number in range(4 * args.repeats) for fdi in SLOTS[number % 4 :: 4]]
        report("phantoms", pool.map(phantom_tooth, jobs, 8), [fdi for _, fdi in jobs])
        report("whole dentitions", pool.map(whole_dentition, range(2 * args.repeats - 2)))


if __name__ == "__main__":
    main()
