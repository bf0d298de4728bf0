"""The one training loop. It is never shown the test split."""

import copy
import io
import logging
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cache.files import write_bytes
from data_manifests import InputError
from heads import distributed
from heads.data.examples import Example
from heads.models.base import Head, Training
from heads.models.predicting import Diverged, predict
from heads.runs.folder import History
from heads.tasks import Task
from heads.training.steps import NOTE_EVERY_SECONDS, Stepper
from pipeline.devices import keep_freed_memory

log = logging.getLogger("groupact")
CHECKPOINT_SHARE = 0.05  # of the time, at most: an epoch is saved unless it is that much quicker than saving
OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}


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
    if settings.batch_size < distributed.processes():
        raise InputError(f"--batch-size is that of all processes together. Make it at least {distributed.processes()}.")
    keep_freed_memory()
    is_first = distributed.rank() == 0
    optimiser = _optimiser(head, settings)
    history, best = History(), copy.deepcopy(head.state_dict())
    stepper = Stepper(head, settings, optimiser, device)
    if saved := checkpoint and distributed.on_first(partial(_read_checkpoint, checkpoint)):
        head.load_state_dict(saved["head"])
        optimiser.load_state_dict(saved["optimiser"])
        history, best = History(**saved["history"]), saved["best"]
        log.info(f"Resuming after epoch {len(history.losses)}")
    elif val:
        history.val_errors.append(_val_error(head, task, val, device, batch_size=1))

    started = noted_at = next_save = time.monotonic()
    first = len(history.losses) + 1
    for epoch in range(first, settings.epochs + 1):
        torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))  # so that resuming is exact
        try:
            loss = stepper.epoch(train, history.losses)
            if val:
                history.val_errors.append(
                    _val_error(head, task, val, device, min(head.prediction_batch, stepper.piece))
                )
        except Diverged:
            if not val or history.chosen_epoch == 0:  # then no epoch is known to be good
                raise
            history.diverged_in = epoch
            break
        history.losses.append(loss)
        if not val:
            history.chosen_epoch = epoch
        elif history.val_errors[epoch] < history.val_errors[history.chosen_epoch]:
            history.chosen_epoch, best = epoch, copy.deepcopy(head.state_dict())
        if checkpoint and is_first and (now := time.monotonic()) >= next_save:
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


def _val_error(head: Head, task: Task, val: Sequence[Example], device: torch.device, batch_size: int) -> float:
    """The first process measures it, and all learn it, so that they agree on the best epoch."""

    def measured() -> float | Diverged:
        try:
            return task.error(val, predict(head, val, device, batch_size))
        except Diverged as error:
            return error

    error = distributed.on_first(measured)
    if isinstance(error, Diverged):
        raise error
    return error


def _optimiser(head: Head, settings: Training) -> torch.optim.Optimizer:
    by_share, shares = defaultdict(list), head.rate_shares()
    for name, parameter in head.named_parameters():
        by_share[next((shares[prefix] for prefix in shares if name.startswith(prefix)), 1.0)].append(parameter)
    groups = [{"params": parameters, "share": share} for share, parameters in by_share.items()]
    return OPTIMISERS[settings.optimiser](groups, settings.lr, weight_decay=settings.weight_decay, fused=True)


def _read_checkpoint(path: Path) -> dict[str, Any] | None:
    """torch does not look at its archive's checksums."""
    if not path.exists():
        return None
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # a damaged archive can raise nearly anything
        if archive.testzip() is None:
            return torch.load(path, map_location="cpu", weights_only=True)
    log.warning(f"{path} is damaged, so training starts again.")
    return None
