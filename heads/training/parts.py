"""The networks that a head has trained on inner folds, to learn how they do on videos that they have not seen."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from heads import distributed
from heads.data.examples import Example
from heads.models.base import Part
from heads.models.linear import blocks_of
from heads.models.predicting import predict
from heads.runs.model import Model
from heads.training.loop import fit

log = logging.getLogger("groupact")


def fit_parts(model: Model, train: Sequence[Example], checkpoint: Path | None) -> None:
    left_out = {}
    for part in model.head.parts(train):
        folds = inner_folds(train, len(part.copies))
        if folds.any():  # one video cannot be left out
            left_out[part.name] = _left_out(model, part, train, folds, checkpoint)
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


def _left_out(
    model: Model, part: Part, train: Sequence[Example], folds: np.ndarray, checkpoint: Path | None
) -> list[np.ndarray]:
    outputs: dict[int, np.ndarray] = {}
    for fold, head in enumerate(part.copies):
        log.info(f"Training {part.name} network {fold + 1} of {len(part.copies)}, without an inner fold")
        seen = np.flatnonzero(folds != fold).tolist()
        unseen = np.flatnonzero(folds == fold).tolist()
        own = checkpoint.with_stem(f"{checkpoint.stem}-{part.name}-{fold + 1}") if checkpoint else None
        seed = int(np.random.SeedSequence([model.description.seed, fold]).generate_state(1)[0])
        head.keep_to(seen)
        fit(head, model.task, train, [], part.settings, seed, model.device, own, among=seen)
        examples = [train[place] for place in unseen]
        said = distributed.on_first(partial(predict, head, examples, model.device, method=part.output))
        outputs |= zip(unseen, said, strict=True)
    return [outputs[place] for place in range(len(train))]
