"""How the learning rate changes. It is a function of the run's history, so resuming needs no state."""

import math
from collections.abc import Sequence

import numpy as np

from heads.models.base import Training

PATIENCE = 3  # epochs without a lower training loss, after which the next one halves the rate


def learning_rate(settings: Training, losses: Sequence[float], within_epoch: float = 0.0) -> float:
    """`losses` are those of the finished epochs, and `within_epoch` runs from 0 to 1."""
    done = len(losses)
    epochs = settings.epochs
    match settings.schedule:
        case "ramp":  # DFWSGAR's
            return settings.lr * float(np.interp(done, [0, epochs / 6, epochs], [0.01, 1, 0.01]))
        case "cosine":
            return settings.lr * (1 + math.cos(math.pi * (done + within_epoch) / epochs)) / 2
        case "steps":  # ACTION-NET's 100 and 50 epochs before the end of 300
            drops = sum(done >= epoch for epoch in (epochs * 2 / 3, epochs * 5 / 6))
            return settings.lr * 0.1**drops
        case "plateau":
            return settings.lr * 0.5 ** _plateaus(losses)
    return settings.lr


def _plateaus(losses: Sequence[float]) -> int:
    lowest = math.inf
    waited = plateaus = 0
    for loss in losses:
        waited = 0 if loss < lowest else waited + 1
        lowest = min(lowest, loss)
        if waited > PATIENCE:
            waited = 0
            plateaus += 1
    return plateaus
