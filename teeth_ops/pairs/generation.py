"""The `pairs generate` job: reads the user's inputs, makes the cases and writes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from teeth_ops import options
from teeth_ops.anatomy.dentition import Dentition
from teeth_ops.io.case_sets import MAX_CASES, CaseSet
from teeth_ops.io.dentitions import find_cases, fingerprint
from teeth_ops.io.files import PathLike, write_json
from teeth_ops.io.pair_formats import FORMATS, write_pair
from teeth_ops.pairs.generator import Aligned, GeneratedPair, PairGenerator
from teeth_ops.pairs.model import PairModel, Style
from teeth_ops.pairs.request import Request
from teeth_ops.parallel import in_parallel
from teeth_ops.pictures.dentitions import dentition_sheet
from teeth_ops.pictures.sheet import write_picture

CASE_FORMAT = 1
PREVIEWED = 3
CUDA_BATCH = 64


@dataclass
class PairGeneration:
    """`style` and `post` are each one dentition or a folder of them, which the cases take in turn.

    Stage I draws `batch` cases at once on the model's device; by default only on CUDA. The rest is mostly geometry,
    and is done case by case on the processor's cores.
    """

    model: PairModel
    request: Request
    output_dir: PathLike
    count: int = 1
    seed: int = 0
    style: PathLike | None = None
    post: PathLike | None = None
    format: str = "ply"
    label_scheme: str | None = None
    overwrite: bool = False
    batch: int | None = None

    def run(self) -> list[Path]:
        """Write the cases, and return their folders."""
        self.seed = options.whole(self.seed, "seed")
        self.styles, self.posts = ([] if path is None else find_cases(str(path)) for path in (self.style, self.post))
        on_cpu = self.model.device.type == "cpu"
        self.generator = PairGenerator(
            self.model if on_cpu else PairModel(self.model.folder.path, "cpu", self.model.steps)
        )
        self._style, self._post = lru_cache(64)(self._read_style), lru_cache(1)(self._read_post)
        inputs = {"style": fingerprint(self.styles), "post": fingerprint(self.posts)}
        request = (
            self.request.as_data()
            | inputs
            | {"format": options.one_of(self.format, "format", FORMATS), "steps": self.model.steps}
        )
        job = self.model.folder.provenance(CASE_FORMAT, self.seed, request)
        count, overwrite = options.whole(self.count, "n", 1, MAX_CASES), options.flag(self.overwrite, "overwrite")
        sources = [path for case in self.styles + self.posts for path in case.paths]
        cases = CaseSet(str(self.output_dir), count, "case.json", job, overwrite, sources)

        kept = dict(zip(cases.todo[:PREVIEWED], cases.progress(self._written(cases, job)), strict=False))
        if cases.first:
            shown = {number: kept.get(number) or self._make(number) for number in range(min(count, PREVIEWED))}
            states = {
                f"{number:04} {state}": getattr(pair, state)
                for number, pair in shown.items()
                for state in ("pre", "post")
            }
            write_picture(cases.preview, dentition_sheet(states))
        return [cases.path(number) for number in range(count)]

    def _written(self, cases: CaseSet, job: dict[str, Any]) -> Iterator[GeneratedPair | None]:
        """Writes the missing cases on all cores. Only those that the preview shows come back."""
        drafts: dict[int, Dentition] = {}

        def write(number: int) -> GeneratedPair | None:
            pair = self._make(number, drafts.get(number))
            with cases.writing(number) as folder:
                write_pair(folder, pair.pre, pair.post, self.format)
                write_json(folder / "case.json", job | self._record(number, pair))
            return pair if number < PREVIEWED else None

        batch = None if self.posts else self.batch or CUDA_BATCH * (self.model.device.type == "cuda")
        for start in range(0, len(cases.todo), size := batch or MAX_CASES):
            numbers = cases.todo[start : start + size]
            if batch:
                drawn = PairGenerator(self.model).draft(self.request, self.seed, numbers)
                drafts = dict(zip(numbers, drawn, strict=True))
            yield from in_parallel(write, numbers)

    def _read_style(self, index: int) -> Style:
        return self.generator.model.style_of(self.styles[index].state("pre", self.label_scheme))

    def _read_post(self, index: int) -> Aligned:
        return self.generator.own_post(self.posts[index].state("post", self.label_scheme), self.request)

    def _make(self, number: int, draft: Dentition | None = None) -> GeneratedPair:
        style = self._style(number % len(self.styles)) if self.styles else None
        post = self._post(number % len(self.posts)) if self.posts else None
        return self.generator.make(self.request, self.seed, number, style, post, draft)

    def _record(self, number: int, pair: GeneratedPair) -> dict[str, Any]:
        record = {
            "number": number,
            "post_to_pre": {str(fdi): motion.tolist() for fdi, motion in pair.post_to_pre.items()},
            "extracted": list(self.request.extract),
            "measures": pair.measures,
            "target": {
                name: round(value, 3) if np.isfinite(value) else None for name, value in pair.target._asdict().items()
            },
            "clean_up": pair.clean_up,
            "attempts": pair.attempts,
        }
        if self.styles:
            index = number % len(self.styles)
            record["style"] = {"index": index, "bite_estimated": self._style(index).bite_estimated}
        return record
