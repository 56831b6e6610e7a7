"""The `cbct augment` job: a data set and edited copies of its training scans, in nnU-Net's layout."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from teeth_ops import options
from teeth_ops.cbct import results
from teeth_ops.cbct.augmentation import random_edit
from teeth_ops.cbct.editor import CbctEditor
from teeth_ops.cbct.scan import Scan, read_scan, write_scan
from teeth_ops.errors import InputError
from teeth_ops.io.case_sets import MAX_CASES, share
from teeth_ops.io.files import PathLike, claim, read_json, remove, write_json
from teeth_ops.io.label_schemes import SCHEMES
from teeth_ops.io.scan_sets import ScanFiles, find_scans, sources_of
from teeth_ops.io.splits import split_cases
from teeth_ops.parallel import in_parallel


@dataclass
class ScanAugmentation:
    """Writes every scan of `dataset_dir`, and `copies` edited copies of each training scan, in nnU-Net's layout."""

    editor: CbctEditor
    dataset_dir: PathLike | None
    output_dir: PathLike
    copies: int = 1
    seed: int = 0
    most: int = 4
    split: PathLike | None = None
    groups: PathLike | None = None
    label_scheme: str | None = None
    overwrite: bool = False

    def run(self) -> Path:
        """Write the data set, and return its folder. An unfinished run of the same job is taken up."""
        if self.dataset_dir is None:
            raise InputError("expected a data set to augment")
        if not self.editor.network.guided:
            raise InputError(f"{self.editor.folder.path}: a whole-volume model writes no labels, so it cannot augment")
        self.folder, self.seed = Path(str(self.output_dir)), options.whole(self.seed, "seed")
        self.copies, cases = options.whole(self.copies, "n", 1, MAX_CASES), find_scans(str(self.dataset_dir))
        parts = split_cases(
            {case.name: case.part for case in cases}, self.split, self.groups, sources_of(cases), hold_out=False
        )
        request = {"copies": self.copies, "most": self.most, "steps": self.editor.steps, "split": parts}
        job = self.editor.folder.provenance(results.EDIT_FORMAT, self.seed, request)
        read_scan(cases[0].image, cases[0].labels, self.label_scheme)  # A set that cannot be read costs no earlier one.
        lock = FileLock(self.folder / ".lock")  # between torchrun's processes
        with lock:
            self._claim(job, cases)
        self.job = {key: value for key, value in job.items() if key != "request"}
        numbers = share(range(len(cases)))
        written = in_parallel(
            lambda number: self._write(cases[number], number, parts), numbers, self.editor.device.type
        )
        list(tqdm(written, "augmenting", len(numbers), unit="scan", delay=2))
        with lock:
            if all(self._record(case.name).exists() for case in cases):
                self._describe(parts)
        return self.folder

    def _record(self, name: str) -> Path:
        return self.folder / "records" / f"{name}.json"

    def _claim(self, job: dict[str, Any], cases: list[ScanFiles]) -> None:
        started, finished = self.folder / "augment.json", self.folder / "dataset.json"
        if started.exists() and not finished.exists() and read_json(started) == job:
            return
        names = ("imagesTr", "labelsTr", "imagesTs", "labelsTs", "records", "dataset.json", "splits_final.json")
        targets = [self.folder / name for name in names]
        claim(
            targets,
            options.flag(self.overwrite, "overwrite"),
            [file for case in cases for file in (case.image, case.labels)],
        )
        for target in targets:
            remove(target)
        write_json(started, job)

    def _write(self, case: ScanFiles, number: int, parts: dict[str, list[str]]) -> None:
        part = "Ts" if case.name in parts["test"] else "Tr"

        def write(name: str, scan: Scan, record: dict[str, Any], synthetic: bool) -> None:
            write_scan(
                self.folder / f"images{part}" / f"{name}_0000.nii.gz",
                self.folder / f"labels{part}" / f"{name}.nii.gz",
                scan,
                synthetic,
            )
            write_json(
                self._record(name), record | {"source": case.name, "label_scheme": scan.scheme.name, "ids": scan.ids()}
            )

        if self._record(case.name).exists():
            return
        scan = read_scan(case.image, case.labels, self.label_scheme)

        def write_copy(copy: int) -> None:
            if not self._record(name := f"{case.name}_aug{copy:03}").exists():
                edit = random_edit(self.editor, scan, np.random.default_rng([self.seed, number, copy]), self.most)
                write(name, edit.scan, self.job | results.record(edit), True)

        if case.name in parts["train"] and len(scan.teeth) > 1:
            list(in_parallel(write_copy, range(self.copies), self.editor.device.type))
        write(case.name, scan, {"synthetic": False}, False)

    def _describe(self, parts: dict[str, list[str]]) -> None:
        records = {file.stem: read_json(file) for file in sorted((self.folder / "records").glob("[!.]*.json"))}
        schemes = {record["label_scheme"] for record in records.values()}
        if len(schemes) > 1:
            raise InputError(f"{self.dataset_dir}: expected one label scheme, found {' and '.join(sorted(schemes))}")
        members = {
            part: [name for name, record in records.items() if record["source"] in parts[part]]
            for part in ("train", "val")
        }
        write_json(self.folder / "splits_final.json", [members])
        scheme, last = SCHEMES[schemes.pop()], max(max(record["ids"]) for record in records.values())
        description = {
            "channel_names": {"0": "CBCT"},
            "labels": {scheme.name_of(key): key for key in range(last + 1)},  # nnU-Net wants no id left out.
            "numTraining": len(members["train"]) + len(members["val"]),
            "file_ending": ".nii.gz",
            "sources": {name: record["source"] for name, record in records.items() if record["synthetic"]},
        }
        write_json(self.folder / "dataset.json", description | self.job)
