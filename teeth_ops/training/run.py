"""The settings that all stages of one training run share."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from teeth_ops import options
from teeth_ops.errors import InputError
from teeth_ops.io.files import PathLike, claim, remove
from teeth_ops.io.model_folder import ModelFolder
from teeth_ops.io.shipped import model_path


class Run:
    """Where a run writes, what it starts from and where it computes. Making one seeds the networks made after it.

    `minutes` replaces the stages' step counts by a total time. `preset` is only recorded. Under `torchrun` it
    joins the process group.
    """

    def __init__(
        self,
        bundle: str,
        bundle_root: PathLike,
        output_dir: PathLike,
        seed: int = 0,
        device: str | None = None,
        init: PathLike | None = None,
        minutes: float | None = None,
        resume: bool = False,
        overwrite: bool = False,
        preset: str = "laptop",
    ) -> None:
        self.output = ModelFolder(str(output_dir), bundle)
        self.shipped = ModelFolder(model_path(None, bundle), bundle)
        self.init = None if init is None else ModelFolder(model_path(init, bundle), bundle)
        self.preset = preset
        self.seed, self.device = options.whole(seed, "seed"), options.device(device)
        self.minutes = None if minutes is None else options.positive(minutes, "minutes")
        self.resume, self.overwrite = options.flag(resume, "resume"), options.flag(overwrite, "overwrite")
        if self.output.path.resolve() in (self.shipped.path.resolve(), (Path(bundle_root) / "models").resolve()):
            raise InputError(f"{output_dir}: training never overwrites the shipped weights; choose another folder")
        if self.init:
            self.init.description()
        self.rank, self.world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if self.world > 1 and not dist.is_initialized():
            if self.device.type == "cuda":
                self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
                torch.cuda.set_device(self.device)
            dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        torch.manual_seed(self.seed)

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def checkpoint(self, stage: str) -> Path:
        return self.output.path / "checkpoints" / f"{stage}.pt"

    def files(self, parts: list[str], stages: list[str]) -> list[Path]:
        """The files that training these would replace, once it is sure that it may."""
        files = [self.output.path / f"{part}.pt" for part in parts] + [self.checkpoint(stage) for stage in stages]
        claim(
            files, self.overwrite or self.resume, [self.init.path / f"{part}.pt" for part in parts] if self.init else []
        )
        return files

    def begin(self, files: list[Path], sampling_steps: int, **facts: Any) -> None:
        """Clear what an earlier run left, and record `facts`. A resumed run must have the same facts."""
        facts |= {"seed": self.seed, "preset": self.preset}
        if self.resume and (self.output.path / "model.json").exists():
            stored = self.output.description()
            if differing := [key for key, value in facts.items() if stored.get(key) != value]:
                raise InputError(f"{self.output.path}: cannot resume a run that had another {' and '.join(differing)}")
        self.wait()
        if self.writes:
            for file in [] if self.resume else files:
                remove(file)
            self.output.note(sampling_steps=sampling_steps, **facts)
        self.wait()

    def wait(self) -> None:
        if self.world > 1:
            dist.barrier()

    def check_in_step(self, network: torch.nn.Module) -> None:
        """Only the first process's weights are written, so the others must have ended with the same."""
        for name, weights in network.named_parameters() if self.world > 1 else []:
            first = weights.detach().clone()
            dist.broadcast(first, 0)
            if not torch.allclose(first, weights, atol=1e-6):
                raise RuntimeError(f"process {self.rank} ended with other weights than the first: {name}")
        for statistics in network.buffers() if self.world > 1 else []:  # Each has seen its own last batch.
            dist.broadcast(statistics, 0)
