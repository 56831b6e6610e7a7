"""The `cbct generate` job: a phantom's toothless jaws, into which the network draws the teeth."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from teeth_ops import options
from teeth_ops.anatomy.crowns import crowns_of
from teeth_ops.anatomy.dentition import Dentition, Pair
from teeth_ops.anatomy.frame import in_arch_frame
from teeth_ops.anatomy.numbering import SLOTS, TeethLike, parse_teeth
from teeth_ops.anatomy.registration import recover_motion
from teeth_ops.anatomy.seating import seated
from teeth_ops.cbct import results
from teeth_ops.cbct.editor import CbctEditor, Edit
from teeth_ops.cbct.phantom.head import Phantom, crown_tables
from teeth_ops.cbct.phantom.scanner import HOUNSFIELD
from teeth_ops.cbct.scan import write_scan
from teeth_ops.cbct.simulated import field_of_view, simulated_scan
from teeth_ops.cbct.sites import tooth_shape
from teeth_ops.errors import InputError
from teeth_ops.io.case_sets import MAX_CASES, CaseSet
from teeth_ops.io.dentitions import find_cases, fingerprint
from teeth_ops.io.files import PathLike, staged, write_json
from teeth_ops.parallel import in_parallel
from teeth_ops.pictures.sheet import write_picture


def _patient(pair: Pair, seed: int) -> dict[str, Phantom]:
    """One phantom a state. Both have the same roots, bone and scanner."""
    pre, post = (state and in_arch_frame(crowns_of(seated(state))) for state in (pair.pre, pair.post))
    if not (pre and post):
        return {"": Phantom(crown_tables(pre or post), seed)}  # type: ignore[arg-type]
    motions = {fdi: recover_motion(post[fdi], pre[fdi]) for fdi in post.numbers if fdi in pre}
    crowns = crown_tables(Dentition({**pre.teeth, **post.teeth}))
    return {
        "pre": Phantom({fdi: crowns[fdi] for fdi in pre.numbers}, seed, motions),
        "post": Phantom({fdi: crowns[fdi] for fdi in post.numbers}, seed),
    }


@dataclass
class ScanGeneration:
    """`dentition` is a dentition, a pair or a folder of them, which the cases take in turn. `spacing` is in mm."""

    editor: CbctEditor
    output_dir: PathLike
    count: int = 1
    seed: int = 0
    missing: TeethLike = None
    dentition: PathLike | None = None
    spacing: float = 0.4
    label_scheme: str | None = None
    overwrite: bool = False

    def run(self) -> list[Path]:
        """Write the cases, and return their folders."""
        self.absent, self.seed = parse_teeth(self.missing, "missing"), options.whole(self.seed, "seed")
        if not self.editor.network.guided:
            raise InputError(
                f"{self.editor.folder.path}: a whole-volume model writes no labels, so it cannot generate cases"
            )
        if len(self.absent) == len(SLOTS):
            raise InputError("missing: expected at least one tooth to be left")
        self.cases = find_cases(self.dentition) if self.dentition else []
        request = {
            "missing": list(self.absent),
            "dentition": fingerprint(self.cases),
            "spacing": self.spacing,
            "steps": self.editor.steps,
        }
        job = self.editor.folder.provenance(results.EDIT_FORMAT, self.seed, request)
        count, overwrite = options.whole(self.count, "n", 1, MAX_CASES), options.flag(self.overwrite, "overwrite")
        cases = CaseSet(
            str(self.output_dir),
            count,
            "case.json",
            job,
            overwrite,
            [path for case in self.cases for path in case.paths],
        )
        cases.progress(in_parallel(partial(self._write, cases, job), cases.todo, self.editor.device.type))
        if cases.first:
            with staged(cases.preview) as draft:
                shutil.copy(cases.path(0) / "preview.png", draft)
        return [cases.path(number) for number in range(count)]

    def _write(self, cases: CaseSet, job: dict[str, Any], number: int) -> None:
        edits = self._make(number)
        with cases.writing(number) as draft:
            for state, edit in edits.items():
                write_scan(draft / state / "image.nii.gz", draft / state / "labels.nii.gz", edit.scan)
            scans = {state or "scan": edit.scan for state, edit in edits.items()}
            write_picture(draft / "preview.png", results.preview(scans, list(edits.values())[-1]))
            teeth = {f"{state}_teeth".lstrip("_"): sorted(edit.added) for state, edit in edits.items()}
            write_json(draft / "case.json", job | {"number": number, "label_scheme": "fdi"} | teeth)

    def _make(self, number: int) -> dict[str, Edit]:
        rng = np.random.default_rng([self.seed, number])
        seed, bank, grid = int(rng.integers(2**31)), self.editor.bank, field_of_view(self.spacing)
        if self.cases:
            phantoms = _patient(self.cases[number % len(self.cases)].read(self.label_scheme), seed)
        else:
            phantoms = {"": Phantom(bank.crowns(int(rng.integers(len(bank.offsets)))), seed)}
        edits = {}
        for state, phantom in phantoms.items():
            teeth = [fdi for fdi in phantom.teeth if fdi not in self.absent]
            shapes = {fdi: tooth_shape(phantom.teeth[fdi], "mask") for fdi in teeth}
            jaws = simulated_scan(phantom, [], grid, rng)
            edits[state] = self.editor.edit(jaws, teeth, seed=seed, shapes=shapes, levels=HOUNSFIELD)
        return edits
