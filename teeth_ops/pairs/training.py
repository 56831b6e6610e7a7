"""Trains the pair generator: templates, then the autoencoder, the latent diffusion and the style transformer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from teeth_ops import options
from teeth_ops.errors import InputError
from teeth_ops.networks import CaseSampler, LatentDenoiser, StyleTransformer, Templates, ToothAutoencoder
from teeth_ops.networks.point_voxel import SCALE
from teeth_ops.networks.sized import Sized
from teeth_ops.pairs.data import PairData
from teeth_ops.pairs.samples import Prepared, RandomCase, StyledPairs
from teeth_ops.training.objective import Source
from teeth_ops.training.run import Run
from teeth_ops.training.stage import Stage
from teeth_ops.transforms import FitTemplatesd

#: The files of the model folder that each stage writes.
PARTS = {"autoencoder": ["autoencoder"], "diffusion": ["model"], "style": ["style", "sampler"]}


def _stacked(cases: Sequence[Prepared], key: str) -> Tensor:
    return torch.stack([torch.as_tensor(case[key]) for case in cases])


@torch.no_grad()
def _encoded(
    encode: Callable[[Tensor, Tensor], Tensor], cases: Sequence[Prepared], key: str, device: torch.device
) -> Tensor:
    chunks = (cases[start : start + 16] for start in range(0, len(cases), 16))
    return torch.cat(
        [encode(_stacked(chunk, key).to(device), _stacked(chunk, f"{key}_mask").to(device)).cpu() for chunk in chunks]
    )


@dataclass
class PairTraining:
    """`alignment` takes a case to the arch frame, and `sampling` takes it from fitted templates to tensors.

    `only` names one stage to train alone. The other parts then come from the output folder or the run's `init`.
    """

    settings: Run
    data: PairData
    alignment: list[Callable]
    sampling: list[Callable]
    templates: Templates
    autoencoder: ToothAutoencoder
    denoiser: LatentDenoiser
    style: StyleTransformer
    sampler: CaseSampler
    stages: list[Stage]
    only: str | None = None
    borrowed_styles: float = 0.9
    sampling_steps: int = 5
    template_cases: int = 600

    def run(self) -> Path:
        """Train, and return the model folder."""
        run = self.settings
        names = list(PARTS) if self.only is None else [options.one_of(self.only, "stage", tuple(PARTS))]
        # A denoiser is of no use with another autoencoder's latents.
        stale = {*names, "diffusion"} if "autoencoder" in names else set(names)
        replaced = [part for name in stale for part in PARTS[name]] + ([] if self.only else ["templates"])
        files = run.files(replaced, list(stale))
        kept = self._load_parts(replaced)
        if names == ["diffusion"] and "autoencoder" not in kept:
            raise InputError(
                f"{run.output.path}: the diffusion stage needs an autoencoder; train it first, or pass --init"
            )
        if "templates" not in kept:
            self._learn_templates()
        cases = self._prepare()
        if not any("pre" in case for case in cases["train"]):
            if self.only == "style":
                raise InputError("expected cases with both states to train the style stage on, found none")
            names = [name for name in names if name != "style"]
        run.begin(files, split=self.data.split, sampling_steps=self.sampling_steps)
        self._save(*(set(kept) - set(replaced)), "templates")
        if "style" not in names and self.only is None and run.init:
            self._save("style", "sampler")

        self.shares = sum(stage.share for stage in self.stages if stage.name in names)
        for stage in self.stages:
            if stage.name in names:
                getattr(self, f"_train_{stage.name}")(stage, cases)
                self._save(*PARTS[stage.name])
        return run.output.path

    @property
    def parts(self) -> dict[str, Sized]:
        networks = {"autoencoder": self.autoencoder, "model": self.denoiser, "style": self.style}
        return networks | {"templates": self.templates, "sampler": self.sampler}

    def _load_parts(self, replaced: list[str]) -> list[str]:
        """Start each part from the output folder if it stays, or else from `init`. Returns those that were found."""
        run, found = self.settings, []
        for name, part in self.parts.items():
            stays = name not in replaced or (run.resume and name == "templates")
            folder = run.output if stays and run.output.has(name) else run.init
            if folder and folder.has(name):
                folder.load_into(name, part)
                found.append(name)
        return found

    def _save(self, *names: str) -> None:
        for name in sorted(set(names)) if self.settings.writes else []:
            self.settings.output.save(name, self.parts[name])

    def _learn_templates(self) -> None:
        shipped = self.settings.shipped
        # Only the shipped weights themselves start from nothing; the cohort's crowns need no registration.
        prior = shipped.load("templates", Templates) if shipped.has("templates") else Templates(**self.templates.sizes)
        steps: list[Callable] = [
            lambda case: {"post": case["post"]} if "post" in case else {},
            *self.alignment,
            FitTemplatesd(prior),
        ]
        fitted = self.data.prepare(self.data.split["train"][: self.template_cases], steps)
        self.templates.learn([case["post"] for case in fitted if case], prior)

    def _prepare(self) -> dict[str, list[Prepared]]:
        steps: list[Callable] = [*self.alignment, FitTemplatesd(self.templates), *self.sampling]
        cases = {part: self.data.prepare(self.data.split[part], steps) for part in ("train", "val")}
        cases = {part: [case for case in found if "post" in case] for part, found in cases.items()}
        if not cases["train"]:
            raise InputError("expected aligned (post) dentitions to train on, found only untreated ones")
        return cases

    def _fit(self, stage: Stage, cases: dict[str, list[Prepared]], source: Callable[[list[Prepared]], Source]) -> None:
        run, training = self.settings, cases["train"]
        figures = stage.train(run, source(training), source(cases["val"] or training), len(training), self.shares)
        if run.writes:
            run.output.note(**{f"{stage.name}_training": figures})

    def _train_autoencoder(self, stage: Stage, cases: dict[str, list[Prepared]]) -> None:
        if not self.autoencoder.anchors.any():
            points, mask = (_stacked(cases["train"], key) for key in ("post", "post_mask"))
            self.autoencoder.fit_anchors(self.templates.anchors() / SCALE, points, mask)
        self._fit(stage, cases, lambda chosen: RandomCase(chosen, ("post", "post_mask")))

    def _train_diffusion(self, stage: Stage, cases: dict[str, list[Prepared]]) -> None:
        device = self.settings.device
        self.autoencoder.to(device).eval()
        everyone, masks = cases["train"] + cases["val"], _stacked(cases["train"] + cases["val"], "post_mask")
        latents = _encoded(self.autoencoder.encode, everyone, "post", device)
        latents = self.denoiser.fit_gaussian(latents, masks, fitted=len(cases["train"]))
        for case, latent in zip(everyone, latents, strict=True):
            case["latent"] = latent
        self._fit(stage, cases, lambda chosen: RandomCase(chosen, ("latent", "post_mask")))

    def _train_style(self, stage: Stage, cases: dict[str, list[Prepared]]) -> None:
        pairs = {part: [case for case in chosen if "pre" in case] for part, chosen in cases.items()}
        self.style.anchors.copy_(self.templates.anchors() / SCALE)
        self._fit(stage, pairs, lambda chosen: StyledPairs(chosen, self.borrowed_styles))
        before, bites = (_stacked(pairs["train"], key) for key in ("pre_mask", "pre_bite"))
        self.sampler.fit_patterns(before)
        self.sampler.fit_styles(
            _encoded(self.style.style_codes, pairs["train"], "pre", self.settings.device), before, bites
        )
