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
from data_manifests.progress import Progress
from heads import distributed
from heads.data.examples import Example
from heads.models.base import Head, Training
from heads.models.predicting import Diverged, predict
from heads.runs.folder import History
from heads.tasks import Task
from heads.training.steps import Stepper
from pipeline.hardware.devices import at_most_threads, keep_freed_memory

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
    among: Sequence[int] | None = None,
) -> History:
    """Train a prepared head, and leave it at its best epoch on `val`, or without `val` at its last.

    `among` are the places in `train` that it may learn from, if not all.
    """
    head.to(device)
    if not head.needs_steps:
        return History()
    if settings.batch_size < distributed.processes():
        raise InputError(f"--batch-size is that of all processes together. Make it at least {distributed.processes()}.")
    keep_freed_memory()
    optimiser = _optimiser(head, settings)
    history = History()
    best = copy.deepcopy(head.state_dict())
    stepper = Stepper(head, settings, optimiser, device)
    saved = distributed.on_first(partial(_read_checkpoint, checkpoint)) if checkpoint else None
    if saved:
        head.load_state_dict(saved["head"])
        optimiser.load_state_dict(saved["optimiser"])
        history = History(**saved["history"])
        best = saved["best"]
        log.info(f"Resuming after epoch {len(history.losses)}")
    elif val:
        history.val_errors.append(_val_error(head, task, val, device, batch_size=1))

    next_save = time.monotonic()
    with Progress() as progress, at_most_threads(head.useful_threads(train)):
        for epoch in range(len(history.losses) + 1, settings.epochs + 1):
            torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))  # so resuming is exact
            try:
                loss = stepper.epoch(train, among or range(len(train)), history, progress)
                if val:
                    batch_size = min(head.prediction_batch, stepper.piece)
                    history.val_errors.append(_val_error(head, task, val, device, batch_size))
            except Diverged:
                if not val or history.chosen_epoch == 0:  # then no epoch is known to be good
                    raise
                history.diverged_in = epoch
                break
            history.losses.append(loss)
            if not val:
                history.chosen_epoch = epoch
            elif history.val_errors[epoch] < history.val_errors[history.chosen_epoch]:
                history.chosen_epoch = epoch
                best = copy.deepcopy(head.state_dict())
            now = time.monotonic()
            if checkpoint and distributed.rank() == 0 and (now >= next_save or (among and epoch == settings.epochs)):
                state = {"head": head.state_dict(), "optimiser": optimiser.state_dict(), "best": best}
                _write_checkpoint(checkpoint, state | {"history": vars(history)})
                next_save = now + (time.monotonic() - now) / CHECKPOINT_SHARE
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
    by_multiplier = defaultdict(list)
    for name, parameter in head.named_parameters():
        own = [multiplier for prefix, multiplier in head.lr_multipliers().items() if name.startswith(prefix)]
        by_multiplier[own[0] if own else 1.0].append(parameter)
    groups = [{"params": parameters, "multiplier": multiplier} for multiplier, parameters in by_multiplier.items()]
    return OPTIMISERS[settings.optimiser](groups, settings.lr, weight_decay=settings.weight_decay, fused=True)


def _write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Through memory, since torch hides a full disk's error."""
    saved = io.BytesIO()
    torch.save(state, saved)
    write_bytes(path, saved.getbuffer())


def _read_checkpoint(path: Path) -> dict[str, Any] | None:
    """torch does not look at its archive's checksums."""
    if not path.exists():
        return None
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # a damaged archive can raise nearly anything
        if archive.testzip() is None:
            return torch.load(path, map_location="cpu", weights_only=True)
    log.warning(f"{path} is damaged, so training starts again.")
    return None
