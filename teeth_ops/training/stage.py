"""Trains one network: validation, TensorBoard, progress and checkpoints around the trainer."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from tqdm import tqdm

from teeth_ops import options
from teeth_ops.errors import InputError
from teeth_ops.io.model_folder import FORMAT, load_tensors, save_tensors
from teeth_ops.training.draws import batches, shared_threads
from teeth_ops.training.objective import Objective, Source
from teeth_ops.training.run import Run

if TYPE_CHECKING:  # The engines take a second to load, and every edit has a stage at hand for `adapt`.
    from teeth_ops.training.engines import ObjectiveTrainer


@dataclass
class Stage:
    """One network's training.

    It lasts `steps`, or `epochs` over the training cases if that is set, or its `share` of the run's minutes. Every
    `val_interval` steps it validates and writes a checkpoint. With `decay` the learning rate warms up and then falls
    along a cosine. It is multiplied by the number of processes. `amp` is mixed precision on CUDA, and with `cpu_amp`
    on CPUs too. That is only for large grids: on grids 2 voxels wide, PyTorch's CPU bfloat16 gradients are wrong.
    `workers` processes make the examples. With None they take half of the threads, where processes can be forked.
    """

    name: str
    objective: Objective
    optimizer: Callable[..., torch.optim.Optimizer]
    learning_rate: float
    batch_size: int
    steps: int
    epochs: int | None = None
    share: float = 1.0
    decay: bool = True
    val_interval: int = 250
    val_batches: int = 4
    amp: bool = True
    cpu_amp: bool = False
    workers: int | None = 0

    def train(
        self, run: Run, training: Source, validation: Source, cases: int, shares: float = 1.0
    ) -> dict[str, float]:
        """Leave the averaged weights in the objective's network, and return their validation figures."""
        trainer = self._trainer(run, cases, shares)
        if run.resume and run.checkpoint(self.name).exists():
            snapshot = load_tensors(run.checkpoint(self.name))
            if snapshot.get("format") != FORMAT or self.objective.network.differences(snapshot["sizes"]):
                raise InputError(f"{run.checkpoint(self.name)}: expected a checkpoint of this preset's network sizes")
            trainer.restore(snapshot)
        with shared_threads(self.workers) as workers:
            seed = [run.seed, 0, run.rank]
            trainer.data_loader = batches(training, seed, self.batch_size, trainer.state.iteration, workers)
            figures = self._watch(run, trainer, validation) if run.writes else self._fit(trainer)
        self.waiting = trainer.waited / max(trainer.waited + trainer.worked, 1e-9)  # the share spent waiting for data
        self.objective.network.load_state_dict(trainer.averaged.network.state_dict())
        self.objective.eval()
        run.check_in_step(self.objective.network)
        return figures

    def _trainer(self, run: Run, cases: int, shares: float) -> "ObjectiveTrainer":
        from teeth_ops.training.engines import ObjectiveTrainer

        steps = -(-self.epochs * cases // (self.batch_size * run.world)) if self.epochs else self.steps
        self.objective.to(run.device).train()
        optimizer = self.optimizer(self.objective.network.parameters(), lr=self.learning_rate * run.world)
        seconds = run.minutes and 60 * run.minutes * self.share / shares
        amp = options.flag(self.amp, "amp") and (run.device.type == "cuda" or self.cpu_amp)
        steps = options.whole(steps, "steps", 1)
        return ObjectiveTrainer(run, self.objective, optimizer, steps, seconds, self.val_interval, self.decay, amp)

    @staticmethod
    def _fit(trainer: "ObjectiveTrainer") -> dict[str, float]:
        if trainer.progress < 1:
            trainer.clock = time.monotonic()
            trainer.run()
        return {}

    def _watch(self, run: Run, trainer: "ObjectiveTrainer", validation: Source) -> dict[str, float]:
        """Fit, as the one process that reports and writes."""
        from ignite.engine import Events
        from monai.handlers import TensorBoardStatsHandler
        from torch.utils.tensorboard import SummaryWriter

        from teeth_ops.training.engines import ObjectiveEvaluator, on

        held_out = list(itertools.islice(batches(validation, [0, 1], self.batch_size), self.val_batches))
        averaged = trainer.averaged
        with (
            SummaryWriter(run.output.path / "logs" / self.name) as board,
            tqdm(total=100, desc=self.name, unit="%", mininterval=2) as bar,
        ):
            TensorBoardStatsHandler(board, iteration_log=10, epoch_log=False, output_transform=dict).attach(trainer)
            scalars = TensorBoardStatsHandler(
                board, iteration_log=False, global_epoch_transform=lambda _: trainer.state.iteration
            )
            evaluator = ObjectiveEvaluator(run.device, averaged, held_out, [scalars])

            def validate() -> None:
                evaluator.run()
                with torch.no_grad():
                    picture = averaged.picture(on(run.device, held_out[0]))
                board.add_image("sample", picture, trainer.state.iteration, dataformats="HWC")
                bar.set_postfix({"step": trainer.state.iteration} | evaluator.state.metrics)
                header = {"format": FORMAT, "sizes": self.objective.network.sizes}
                save_tensors(run.checkpoint(self.name), header | trainer.snapshot())

            trainer.add_event_handler(
                Events.ITERATION_COMPLETED, lambda: bar.update(int(100 * min(trainer.progress, 1)) - bar.n)
            )
            trainer.add_event_handler(Events.EPOCH_COMPLETED, validate)
            self._fit(trainer)
            validate()
        return {"steps": trainer.state.iteration} | evaluator.state.metrics
