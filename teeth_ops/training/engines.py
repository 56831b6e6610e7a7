"""MONAI engines that step and validate an `Objective`."""

import logging
import math
import time
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import Evaluator, Trainer
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from teeth_ops.errors import DivergedError
from teeth_ops.networks.precision import mixed_precision
from teeth_ops.training.objective import Batch, Objective
from teeth_ops.training.run import Run

WARM_UP = 0.03  # of the run


def on(device: torch.device, batch: Batch) -> Batch:
    return {key: value.to(device) for key, value in batch.items()}


def _average(averaged: Any, current: Any, count: torch.Tensor | int) -> None:
    if averaged[0].is_floating_point():  # The window grows with the run, so a short run is not held at its start.
        torch._foreach_lerp_(averaged, current, max(10 / (int(count) + 10), 1e-3))


def _is_news(record: logging.LogRecord) -> bool:
    """Ignite logs an error twice before it raises it."""
    return "terminating due to exception" not in str(record.msg)


class ObjectiveTrainer(Trainer):
    """Trains for `steps`, or for `seconds`, and keeps a moving average of the weights in `averaged`."""

    def __init__(
        self,
        run: Run,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        steps: int,
        seconds: float | None,
        epoch_length: int,
        decay: bool,
        amp: bool,
    ) -> None:
        super().__init__(run.device, 2**31, data_loader=None, epoch_length=epoch_length, decollate=False)
        self.logger.addFilter(_is_news)
        self.settings, self.objective, self.optimizer = run, objective, optimizer
        self.steps, self.seconds, self.decay, self.mixed = steps, seconds, decay, amp
        self.rate = optimizer.defaults["lr"]
        self.average = AveragedModel(objective, multi_avg_fn=_average, use_buffers=True).eval()
        self.stepper = DistributedDataParallel(objective) if run.world > 1 else objective
        self.loss_scaler = torch.amp.GradScaler(enabled=amp and run.device.type == "cuda")
        self.elapsed, self.progress, self.clock = 0.0, 0.0, time.monotonic()
        self.waited = self.worked = 0.0
        self.validation_batches: list[Batch] = []  # for handlers
        self.add_event_handler(Events.GET_BATCH_STARTED, self._lap, None)
        self.add_event_handler(Events.GET_BATCH_COMPLETED, self._lap, "waited")
        self.add_event_handler(Events.ITERATION_COMPLETED, self._lap, "worked")

    def _lap(self, total: str | None) -> None:
        if total:
            setattr(self, total, getattr(self, total) + time.monotonic() - self.lap)
        self.lap: float = time.monotonic()

    @property
    def averaged(self) -> Objective:
        return cast(Objective, self.average.module)

    def snapshot(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name).state_dict() for name in ("objective", "average", "optimizer", "loss_scaler")
        }
        return parts | {"step": self.state.iteration, "elapsed": self.elapsed}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name in ("objective", "average", "optimizer"):
            getattr(self, name).load_state_dict(snapshot[name])
        if snapshot["loss_scaler"]:  # One that was disabled, as on a CPU, has saved nothing.
            self.loss_scaler.load_state_dict(snapshot["loss_scaler"])
        self.state.iteration, self.elapsed = snapshot["step"], snapshot["elapsed"]
        self.state.epoch = self.state.iteration // self.state.epoch_length
        self._advance()

    def _advance(self) -> None:
        self.elapsed, self.clock = self.elapsed + time.monotonic() - self.clock, time.monotonic()
        self.progress = self.elapsed / self.seconds if self.seconds else self.state.iteration / self.steps
        if self.settings.world > 1:  # Clocks differ, and every process must stop at the same step.
            shared = torch.tensor(self.progress, dtype=torch.float64, device=self.state.device)
            dist.broadcast(shared, 0)
            self.progress = shared.item()

    def _iteration(self, engine: Trainer, batch: Batch) -> dict[str, float]:
        torch.manual_seed(
            np.random.SeedSequence([self.settings.seed, self.settings.rank, self.state.iteration]).generate_state(1)[0]
        )
        if self.decay:
            share = min(0.05 + self.progress / WARM_UP, 0.5 + 0.5 * math.cos(math.pi * self.progress))
            self.optimizer.param_groups[0]["lr"] = self.rate * share
        with mixed_precision(self.state.device, self.mixed):
            terms = self.stepper(on(self.state.device, batch))
        if not terms["loss"].isfinite():
            raise DivergedError(f"the loss at step {self.state.iteration} is not finite; the last checkpoint is kept")
        self.optimizer.zero_grad()
        self.loss_scaler.scale(terms["loss"]).backward()
        self.loss_scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.objective.parameters(), 1.0, foreach=True)
        self.loss_scaler.step(self.optimizer)
        self.loss_scaler.update()
        self.average.update_parameters(self.objective)
        self._advance()
        if self.progress >= 1:
            self.terminate()
        return {name: value.item() for name, value in terms.items()}


class ObjectiveEvaluator(Evaluator):
    """The mean of each term over fixed batches, with fixed noise. They land in `state.metrics` as `val_<term>`."""

    def __init__(self, device: torch.device, objective: Objective, batches: Iterable[Batch], handlers: list) -> None:
        super().__init__(device, batches, val_handlers=handlers, decollate=False)
        self.objective = objective

    @torch.no_grad()
    def _iteration(self, engine: Evaluator, batch: Batch) -> None:
        done = self.state.iteration
        torch.manual_seed(done)
        for name, value in self.objective(on(self.state.device, batch)).items():
            before = self.state.metrics.get(f"val_{name}", 0.0)
            self.state.metrics[f"val_{name}"] = (before * (done - 1) + value.item()) / done
