"""One epoch's gradient steps, in one process or in several."""

import itertools
import logging
import math
import time
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from data_manifests import InputError
from heads import distributed
from heads.data.examples import Batch, Example, batches
from heads.models.base import Head, Training
from heads.models.predicting import Diverged
from heads.training.schedules import learning_rate
from pipeline.devices import is_out_of_memory, pick_dtype

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 15

Part = tuple[Batch, int]  # this process's part of a batch, and the videos in the whole of it


class _Loss(nn.Module):
    """Distributed data parallel sees only what goes through `forward`."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, batch: Batch, progress: float) -> Tensor:
        return self.head.loss(batch, progress)


class Stepper:
    def __init__(self, head: Head, settings: Training, optimiser: torch.optim.Optimizer, device: torch.device) -> None:
        self.head, self.settings, self.optimiser, self.device = head, settings, optimiser, device
        self.piece = settings.batch_size  # videos in one pass: a whole batch, unless that ran out of memory
        self._loss: nn.Module = _Loss(head)
        if distributed.processes() > 1:  # only the first process's buffers are ever saved
            self._loss = nn.parallel.DistributedDataParallel(
                self._loss, broadcast_buffers=False, find_unused_parameters=True
            )

    def epoch(self, train: Sequence[Example], losses: list[float]) -> float:
        """Its mean loss. `losses` are the earlier epochs'."""
        settings, epoch, size = self.settings, len(losses) + 1, self.settings.batch_size
        self.head.train().has_trained.fill_(1)
        total, done, noted_at = torch.zeros((), device=self.device), 0, time.monotonic()
        order, seed = torch.randperm(len(train)).tolist(), torch.initial_seed()
        if distributed.rank():
            torch.manual_seed(seed + distributed.rank())  # for dropout of its own
        sizes = [min(size, len(train) - first) for first in range(0, len(train), size)]
        parts = zip(batches(train, size, self.device, order, seed, distributed.own_share), sizes, strict=True)
        while step := list(itertools.islice(parts, settings.accumulate)):
            done += sum(videos for _, videos in step)
            for group in self.optimiser.param_groups:
                group["lr"] = group["share"] * learning_rate(settings, losses, (done - step[-1][1]) / len(train))
            total += distributed.summed(self._step(step, (epoch - 1) / settings.epochs))
            if time.monotonic() - noted_at > 2 * NOTE_EVERY_SECONDS:
                log.info(
                    f"epoch {epoch} of {settings.epochs}: {done:,} of {len(train):,} videos, loss {total / done:.4g}"
                )
                noted_at = time.monotonic()
        weights = nn.utils.get_total_norm(self.head.parameters())  # the last step shows in no loss
        if not math.isfinite(mean_loss := float(total) / len(train)) or not weights.isfinite():
            raise Diverged(f"The loss stopped being finite in epoch {epoch}. Train with a lower --lr.")
        return mean_loss

    def _step(self, step: list[Part], progress: float) -> Tensor:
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
        in_bfloat16, counts = allowed and self.head.gains_from_bfloat16(batch), distributed.rank() < videos
        for first in range(0, len(batch["index"]), self.piece):
            piece = {name: tensor[first : first + self.piece] for name, tensor in batch.items()}
            piece["counts"] = torch.full_like(piece["index"], counts, dtype=torch.bool)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=in_bfloat16):
                loss = self._loss(piece, progress) * (counts * len(piece["index"]) / videos)
            (loss * distributed.processes()).backward()  # their gradients are averaged
            yield loss.detach() * videos
