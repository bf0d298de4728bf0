"""The networks that a head has trained on inner folds, to learn how they do on videos that they have not seen."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from heads import distributed
from heads.data.examples import Example
from heads.models.base import Head, Part, Training
from heads.models.linear import blocks_of
from heads.models.predicting import predict
from heads.runs.model import Model
from heads.tasks import Task
from heads.training.loop import fit
from heads.training.workers import side_by_side

log = logging.getLogger("groupact")
FEWEST_STEPS = 400  # of all copies together; with fewer, starting workers takes longer than it saves


@dataclass(frozen=True)
class _Copy:
    """One network, and all that a worker needs to train it."""

    head: Head
    part: str
    output: str
    settings: Training
    is_left_out: np.ndarray  # for each training video
    seed: int
    checkpoint: Path | None

    @property
    def steps(self) -> int:
        return self.settings.epochs * math.ceil((~self.is_left_out).sum() / self.settings.batch_size)


def fit_parts(model: Model, train: Sequence[Example], checkpoint: Path | None, most_workers: int) -> None:
    copies = [each for part in model.head.parts(train) for each in _copies_of(part, train, model, checkpoint)]
    calls = [partial(_fit_copy, each, model.task, train, model.device) for each in copies]
    workers = min(len(copies), most_workers) if sum(each.steps for each in copies) >= FEWEST_STEPS else 1
    outputs: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for each, (weights, said) in zip(copies, side_by_side(calls, workers), strict=True):
        each.head.load_state_dict(weights)
        outputs[each.part] |= zip(np.flatnonzero(each.is_left_out).tolist(), said, strict=True)
    left_out = {part: [said[place] for place in range(len(train))] for part, said in outputs.items()}
    model.head.conclude(model.task, train, left_out)


def inner_folds(train: Sequence[Example], count: int) -> np.ndarray:
    """Each example's fold. Related videos stay together, and large blocks are dealt first."""
    blocks = blocks_of(train)
    sizes = np.bincount(blocks)
    order = np.random.default_rng(0).permutation(len(sizes))
    filled = np.zeros(count, int)
    folds = np.zeros(len(sizes), int)
    for block in order[np.argsort(-sizes[order], kind="stable")]:
        folds[block] = filled.argmin()
        filled[folds[block]] += sizes[block]
    return folds[blocks]


def _copies_of(part: Part, train: Sequence[Example], model: Model, checkpoint: Path | None) -> list[_Copy]:
    folds = inner_folds(train, len(part.copies))
    if not folds.any():  # one video cannot be left out
        return []
    log.info(f"Training {len(part.copies)} {part.name} networks, each without one inner fold")
    copies = []
    for fold, head in enumerate(part.copies):
        head.keep_to(np.flatnonzero(folds != fold).tolist())
        seed = int(np.random.SeedSequence([model.description.seed, fold]).generate_state(1)[0])
        own = checkpoint.with_stem(f"{checkpoint.stem}-{part.name}-{fold + 1}") if checkpoint else None
        copies.append(_Copy(head, part.name, part.output, part.settings, folds == fold, seed, own))
    return copies


def _fit_copy(
    copy: _Copy, task: Task, train: Sequence[Example], device: torch.device
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Its weights, and its outputs for the videos that were left out."""
    seen = np.flatnonzero(~copy.is_left_out).tolist()
    fit(copy.head, task, train, [], copy.settings, copy.seed, device, copy.checkpoint, among=seen)
    unseen = [train[place] for place in np.flatnonzero(copy.is_left_out).tolist()]
    return copy.head.state_dict(), distributed.on_first(partial(predict, copy.head, unseen, device, method=copy.output))
