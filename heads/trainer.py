"""The one training loop. It is never shown the test split."""

import copy
import io
import itertools
import logging
import math
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cache.files import write_bytes
from data_manifests import InputError
from heads.data.examples import Batch, Example, batches
from heads.models.base import Head, Training
from heads.runs import History
from heads.schedules import learning_rate
from heads.tasks import Predictions, Task
from pipeline.devices import keep_freed_memory, pick_dtype

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 15
CHECKPOINT_SHARE = 0.05  # of the time, at most: an epoch is saved unless it is that much quicker than saving
OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


class Diverged(InputError):
    """These settings give numbers that are not finite."""


def fit(
    head: Head,
    task: Task,
    train: Sequence[Example],
    val: Sequence[Example],
    settings: Training,
    seed: int,
    device: torch.device,
    checkpoint: Path | None = None,
) -> History:
    """Train a prepared head, and leave it at its best epoch on `val`, or without `val` at its last."""
    head.to(device)
    if not list(head.parameters()):
        return History()
    keep_freed_memory()
    optimiser = _optimiser(head, settings)
    history, best = History(), copy.deepcopy(head.state_dict())
    stepper = Stepper(head, settings, optimiser, device, settings.batch_size)
    if saved := checkpoint and _read_checkpoint(checkpoint, device):
        head.load_state_dict(saved["head"])
        optimiser.load_state_dict(saved["optimiser"])
        history, best = History(**saved["history"]), saved["best"]
        log.info(f"Resuming after epoch {len(history.losses)}")
    elif val:
        history.val_errors.append(task.error(val, predict(head, val, device)))

    started = noted_at = next_save = time.monotonic()
    first = len(history.losses) + 1
    for epoch in range(first, settings.epochs + 1):
        torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))  # so that resuming is exact
        history.losses.append(stepper.epoch(train, history.losses))
        if val:
            history.val_errors.append(
                task.error(val, predict(head, val, device, min(head.prediction_batch, stepper.piece)))
            )
        if not val:
            history.chosen_epoch = epoch
        elif history.val_errors[epoch] < history.val_errors[history.chosen_epoch]:
            history.chosen_epoch, best = epoch, copy.deepcopy(head.state_dict())
        if checkpoint and (now := time.monotonic()) >= next_save:
            state = {"head": head.state_dict(), "optimiser": optimiser.state_dict(), "best": best}
            torch.save({**state, "history": vars(history)}, saving := io.BytesIO())  # torch hides a full disk's error
            write_bytes(checkpoint, saving.getbuffer())
            next_save = now + (time.monotonic() - now) / CHECKPOINT_SHARE
        if time.monotonic() - noted_at > NOTE_EVERY_SECONDS and epoch < settings.epochs:
            noted_at = time.monotonic()
            left = (noted_at - started) / (epoch - first + 1) * (settings.epochs - epoch)
            on_val = f", val error {history.val_errors[-1]:.4g}" if val else ""
            log.info(
                f"epoch {epoch} of {settings.epochs}: loss {history.losses[-1]:.4g}{on_val}; {left / 60:.1f} min left"
            )
    if val:
        head.load_state_dict(best)
    return history


def predict(head: Head, examples: Sequence[Example], device: torch.device, batch_size: int = 1) -> Predictions:
    """One at a time, a video's result does not depend on the others, not even in its last digit."""
    head.eval()
    with torch.no_grad():
        outputs = [head.predict(batch).cpu() for batch in batches(examples, batch_size, device)]
    if not all(output.isfinite().all() for output in outputs):
        raise Diverged("The head's predictions are not finite. Train with a lower --lr.")
    return [each for output in outputs for each in output.double().numpy()]


def _optimiser(head: Head, settings: Training) -> torch.optim.Optimizer:
    by_share, shares = defaultdict(list), head.rate_shares()
    for name, parameter in head.named_parameters():
        by_share[next((shares[prefix] for prefix in shares if name.startswith(prefix)), 1.0)].append(parameter)
    groups = [{"params": parameters, "share": share} for share, parameters in by_share.items()]
    return OPTIMISERS[settings.optimiser](groups, settings.lr, weight_decay=settings.weight_decay, fused=True)


def _read_checkpoint(path: Path, device: torch.device) -> dict[str, Any] | None:
    """torch does not look at its archive's checksums."""
    if not path.exists():
        return None
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # a damaged archive can raise nearly anything
        if archive.testzip() is None:
            return torch.load(path, map_location=device, weights_only=True)
    log.warning(f"{path} is damaged, so training starts again.")
    return None


@dataclass
class Stepper:
    head: Head
    settings: Training
    optimiser: torch.optim.Optimizer
    device: torch.device
    piece: int  # videos in one pass: a whole batch, unless that ran out of memory

    def epoch(self, train: Sequence[Example], losses: list[float]) -> float:
        """Its mean loss. `losses` are the earlier epochs'."""
        settings, epoch = self.settings, len(losses) + 1
        self.head.train().has_trained.fill_(1)
        total, done, noted_at = torch.zeros((), device=self.device), 0, time.monotonic()
        order = torch.randperm(len(train)).tolist()
        stream = batches(train, settings.batch_size, self.device, order, torch.initial_seed())
        while step := list(itertools.islice(stream, settings.accumulate)):
            before_last = done + sum(len(batch["index"]) for batch in step[:-1])
            for group in self.optimiser.param_groups:
                group["lr"] = group["share"] * learning_rate(settings, losses, before_last / len(train))
            total += self._step(step, (epoch - 1) / settings.epochs)
            done = before_last + len(step[-1]["index"])
            if time.monotonic() - noted_at > 2 * NOTE_EVERY_SECONDS:
                log.info(
                    f"epoch {epoch} of {settings.epochs}: {done:,} of {len(train):,} videos, loss {total / done:.4g}"
                )
                noted_at = time.monotonic()
        weights = torch.nn.utils.get_total_norm(self.head.parameters())  # the last step shows in no loss
        if not math.isfinite(mean_loss := float(total) / len(train)) or not weights.isfinite():
            raise Diverged(f"The loss stopped being finite in epoch {epoch}. Train with a lower --lr.")
        return mean_loss

    def _step(self, step: list[Batch], progress: float) -> torch.Tensor:
        """Returns the loss, summed over the videos."""
        while True:
            self.optimiser.zero_grad()
            try:
                total = torch.stack([loss for batch in step for loss in self._passes(batch, progress)]).sum()
                self.optimiser.step()
                return total
            except torch.OutOfMemoryError:
                if self.piece == 1:
                    raise
            self.piece //= 2
            log.warning(
                f"{self.device} ran out of memory, so each batch now goes through {self.piece} videos at a time."
            )

    def _passes(self, batch: Batch, progress: float) -> Iterator[torch.Tensor]:
        videos, in_bfloat16 = len(batch["index"]), pick_dtype(self.device, self.settings.precision) == torch.bfloat16
        for first in range(0, videos, self.piece):
            piece = {name: tensor[first : first + self.piece] for name, tensor in batch.items()}
            with torch.autocast(self.device.type, torch.bfloat16, enabled=in_bfloat16):
                loss = self.head.loss(piece, progress) * (len(piece["index"]) / videos)
            loss.backward()
            yield loss.detach() * videos
