"""From ridge regression's outputs for each class to logits, fitted on left-out predictions.

Ridge's output for a rare class stays below that of the common ones, however well it tells them apart. So each class
gets a slope and an offset of its own, which little evidence keeps near a shared slope and the class's frequency.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from heads.models.linear import means_without_block, numbered

SLOPE_SPREAD, OFFSET_SPREAD = 1.0, 3.0  # of the normal priors: on a class's log slope, and on its logit
SLOPES = (0.1, 100.0)  # the least and most for outputs of unit spread


class Calibration(nn.Module):
    slope: Tensor
    offset: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("slope", torch.ones(classes))
        self.register_buffer("offset", torch.zeros(classes))

    def fit(
        self, regress: Callable[[np.ndarray, np.ndarray], np.ndarray], labels: np.ndarray, blocks: np.ndarray
    ) -> np.ndarray:
        """`regress` is fitted to each class's indicator and the blocks. Returns the left-out probabilities."""
        indicators = np.eye(len(self.slope))[labels]
        blocks = _with_lone_classes_parted(labels, blocks)
        # A block's absence makes its own classes rarer, which would look like evidence against them.
        evidence = regress(indicators, blocks) - means_without_block(indicators, blocks)
        spread = max(evidence.std(), 1e-6)
        slopes, offsets = _logistic_fit(evidence / spread, indicators)
        self.slope.copy_(torch.from_numpy(slopes / spread))
        self.offset.copy_(torch.from_numpy(offsets - slopes / spread * indicators.mean(axis=0)))
        return torch.from_numpy(evidence / spread * slopes + offsets).softmax(dim=1).numpy()

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.slope + self.offset


def _with_lone_classes_parted(labels: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """If a block is all of one class and has all of that class, leaving it out would show nothing."""
    pairs = np.unique(np.stack([labels, blocks]), axis=1)
    is_lone = (np.bincount(pairs[0])[labels] == 1) & (np.bincount(pairs[1])[blocks] == 1)
    return numbered(np.where(is_lone, -1 - np.arange(len(blocks)), blocks).tolist())


def _logistic_fit(evidence: np.ndarray, indicators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class's slope and offset."""
    from scipy.optimize import minimize  # slow to import, and prediction does without
    from scipy.special import log_softmax

    rows, classes = indicators.shape
    wanted = indicators * (1 - 1 / rows) + 1 / (rows * classes)  # allowing for one mistake keeps the slopes finite
    prior = np.log(wanted.mean(axis=0))

    def unpacked(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, own, offsets = np.split(parameters, [1, 1 + classes])
        return np.exp(shared + SLOPE_SPREAD * own), prior + OFFSET_SPREAD * offsets

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, offsets = unpacked(parameters)
        log_probabilities = log_softmax(evidence * slopes + offsets, axis=1)
        excess = np.exp(log_probabilities) - wanted
        by_log_slope = (excess * evidence).sum(axis=0) * slopes
        gradient = np.hstack([by_log_slope.sum(), SLOPE_SPREAD * by_log_slope, OFFSET_SPREAD * excess.sum(axis=0)])
        gradient[1:] += parameters[1:]
        return -(wanted * log_probabilities).sum() + np.square(parameters[1:]).sum() / 2, gradient

    bounds = [tuple(np.log(SLOPES))] + [(-10, 10)] * (2 * classes)
    return unpacked(minimize(loss_and_gradient, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x)
