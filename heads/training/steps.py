"""One epoch's gradient steps, in one process or in several."""

import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from data_manifests import InputError
from data_manifests.progress import Progress
from heads import distributed
from heads.data.examples import Batch, Example, batches
from heads.models.base import Head, Training
from heads.models.predicting import Diverged
from heads.runs.folder import History
from heads.training.schedules import learning_rate
from pipeline.hardware.devices import is_out_of_memory, pick_dtype

log = logging.getLogger("groupact")

OwnShare = tuple[Batch, int]  # this process's part of a batch, and the videos in the whole of it


class _Loss(nn.Module):
    """Distributed data parallel sees only what goes through `forward`."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, batch: Batch, progress: float) -> Tensor:
        return self.head.loss(batch, progress)


class Stepper:
    def __init__(self, head: Head, settings: Training, optimiser: torch.optim.Optimizer, device: torch.device) -> None:
        self.head = head
        self.settings = settings
        self.optimiser = optimiser
        self.device = device
        self.piece = settings.batch_size  # videos in one pass: a whole batch, unless that ran out of memory
        self._started = time.monotonic()
        self._first_epoch: int | None = None
        self._loss: nn.Module = _Loss(head)
        if distributed.processes() > 1:  # only the first process's buffers are ever saved
            self._loss = nn.parallel.DistributedDataParallel(
                self._loss, broadcast_buffers=False, find_unused_parameters=True
            )

    def epoch(self, train: Sequence[Example], among: Sequence[int], history: History, progress: Progress) -> float:
        """Its mean loss, over these places of `train`."""
        losses = history.losses
        settings = self.settings
        epoch = len(losses) + 1
        size = self.settings.batch_size
        self.head.train().has_trained.fill_(1)
        total = torch.zeros((), device=self.device)
        done = 0
        order = [among[place] for place in torch.randperm(len(among)).tolist()]
        seed = torch.initial_seed()
        if distributed.rank():
            torch.manual_seed(seed + distributed.rank())  # for dropout of its own
        sizes = [min(size, len(order) - first) for first in range(0, len(order), size)]
        parts = zip(batches(train, size, self.device, order, seed, distributed.own_share), sizes, strict=True)
        while step := list(itertools.islice(parts, settings.accumulate)):
            done += sum(videos for _, videos in step)
            rate = learning_rate(settings, losses, (done - step[-1][1]) / len(order))
            for group in self.optimiser.param_groups:
                group["lr"] = group["multiplier"] * rate
            total += distributed.summed(self._step(step, (epoch - 1) / settings.epochs))
            self._show(progress, history, done / len(order))
        weights = nn.utils.get_total_norm(self.head.parameters())  # the last step shows in no loss
        if not math.isfinite(mean_loss := float(total) / len(order)) or not weights.isfinite():
            raise Diverged(f"The loss stopped being finite in epoch {epoch}. Train with a lower --lr.")
        return mean_loss

    def _show(self, progress: Progress, history: History, within_epoch: float) -> None:
        epochs = self.settings.epochs
        done = len(history.losses) + within_epoch
        if self._first_epoch is None:  # it is not 0 in a run that is resumed
            self._first_epoch = len(history.losses)
        minutes = (time.monotonic() - self._started) / 60
        line = f"epoch {len(history.losses) + 1} of {epochs}"
        if history.losses:
            line += f", loss {history.losses[-1]:.4g}"
        if history.val_errors:
            line += f", val error {history.val_errors[-1]:.4g}"
        progress.show(f"{line}; {minutes * (epochs - done) / (done - self._first_epoch):.1f} min left", done, epochs)

    def _step(self, step: list[OwnShare], progress: float) -> Tensor:
        """Returns the loss, summed over this process's videos."""
        while True:
            self.optimiser.zero_grad()
            try:
                total = torch.stack([loss for part in step for loss in self._passes(*part, progress)]).sum()
                self.optimiser.step()
                return total
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if distributed.processes() > 1:  # the others would wait for this one's gradients
                    raise InputError(f"{self.device} ran out of memory. Use a smaller --batch-size.") from None
                if self.piece == 1:
                    raise
            self.piece //= 2
            log.warning(
                f"{self.device} ran out of memory, so each batch now goes through {self.piece} videos at a time."
            )

    def _passes(self, batch: Batch, videos: int, progress: float) -> Iterator[Tensor]:
        allowed = pick_dtype(self.device, self.settings.precision) == torch.bfloat16
        in_bfloat16 = allowed and self.head.gains_from_bfloat16(batch)
        counts = distributed.rank() < videos  # a process without a video of its own goes through the motions
        for first in range(0, len(batch["index"]), self.piece):
            piece = {name: tensor[first : first + self.piece] for name, tensor in batch.items()}
            piece["counts"] = torch.full_like(piece["index"], counts, dtype=torch.bool)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=in_bfloat16):
                share = len(piece["index"]) / videos if counts else 0.0
                loss = self._loss(piece, progress) * share
            (loss * distributed.processes()).backward()  # their gradients are averaged
            yield loss.detach() * videos
