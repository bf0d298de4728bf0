"""The one training loop. It is never shown the test split."""

import copy
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cache.files import atomic_path
from data_manifests import InputError
from heads.data.examples import Example, batches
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
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device, weights_only=True)
        head.load_state_dict(saved["head"])
        optimiser.load_state_dict(saved["optimiser"])
        history, best = History(**saved["history"]), saved["best"]
        log.info(f"Resuming after epoch {len(history.losses)}")
    elif val:
        history.val_errors.append(task.error(val, predict(head, val, device, head.prediction_batch)))

    started = noted_at = next_save = time.monotonic()
    first = len(history.losses) + 1
    for epoch in range(first, settings.epochs + 1):
        torch.manual_seed(int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0]))  # so that resuming is exact
        history.losses.append(_train_epoch(head, train, settings, optimiser, history.losses, device))
        if val:
            history.val_errors.append(task.error(val, predict(head, val, device, head.prediction_batch)))
        if not val:
            history.chosen_epoch = epoch
        elif history.val_errors[epoch] < history.val_errors[history.chosen_epoch]:
            history.chosen_epoch, best = epoch, copy.deepcopy(head.state_dict())
        if checkpoint and (now := time.monotonic()) >= next_save:
            state = {"head": head.state_dict(), "optimiser": optimiser.state_dict(), "best": best}
            with atomic_path(checkpoint) as temporary:
                torch.save({**state, "history": vars(history)}, temporary)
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


def _train_epoch(
    head: Head,
    train: Sequence[Example],
    settings: Training,
    optimiser: torch.optim.Optimizer,
    losses: list[float],
    device: torch.device,
) -> float:
    """`losses` are the earlier epochs'."""
    epoch = len(losses) + 1
    head.train().has_trained.fill_(1)
    in_bfloat16 = pick_dtype(device, settings.precision) == torch.bfloat16
    total = torch.zeros((), device=device)
    order, done, noted_at = torch.randperm(len(train)).tolist(), 0, time.monotonic()
    for step, batch in enumerate(batches(train, settings.batch_size, device, order, torch.initial_seed()), 1):
        for group in optimiser.param_groups:
            group["lr"] = group["share"] * learning_rate(settings, losses, done / len(train))
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
            loss = head.loss(batch, (epoch - 1) / settings.epochs)
        loss.backward()
        total += loss.detach() * len(batch["index"])
        done += len(batch["index"])
        if step % settings.accumulate == 0 or done == len(train):
            optimiser.step()
            optimiser.zero_grad()
        if time.monotonic() - noted_at > 2 * NOTE_EVERY_SECONDS:
            log.info(f"epoch {epoch} of {settings.epochs}: {done:,} of {len(train):,} videos, loss {total / done:.4g}")
            noted_at = time.monotonic()
    if not math.isfinite(mean_loss := float(total) / len(train)):
        raise Diverged(f"The loss stopped being finite in epoch {epoch}. Train with a lower --lr.")
    return mean_loss
