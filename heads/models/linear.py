"""Ridge regression, the core of every baseline. Its penalty is the one that best predicts left-out videos."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from heads.data.examples import Example
from heads.models.base import Standardise, sets_of
from heads.models.left_out import LeftOut
from pipeline.sampling import middles

PENALTIES_PER_FEATURE = np.logspace(-3, 3, 25)
ROUGH_STEP = 3  # every third penalty is tried first, and then those around the best
FEWEST_BLOCKS = 3
SET_WEIGHTS = (1, 1 / 4, 4, 1 / 16, 16, 1 / 64, 64, 1e-4, 1e4)  # a set's share of the variance, against the first's
MOST_ROWS_FOR_WEIGHTS = 1500


def blocks_of(train: Sequence[Example]) -> np.ndarray:
    """A number for each example, shared by those that are left out together: its unit, or with few units its video."""
    for names in ([each.unit or each.id for each in train], [each.id for each in train]):
        if len(set(names)) >= FEWEST_BLOCKS:
            return numbered(names)
    return np.arange(len(train))


def numbered(names: Sequence[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names])


def spread_over_steps(blocks: np.ndarray, rows: Sequence[int]) -> np.ndarray:
    """For examples of several `rows` each. With too few videos to leave out, fifths of them are."""
    if blocks.max() + 1 >= FEWEST_BLOCKS:
        return blocks.repeat(rows)
    return np.arange(sum(rows)) * 5 // sum(rows)


def means_without_block(targets: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """For each of the (rows, outputs), the mean of the rows in the other blocks."""
    sums = np.zeros((blocks.max() + 1, targets.shape[1]))
    np.add.at(sums, blocks, targets)
    others = len(blocks) - np.bincount(blocks)[blocks]
    return (targets.sum(axis=0) - sums[blocks]) / others[:, None]


class LinearFit(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, outputs: int, each_feature: bool = True) -> None:
        """Without `each_feature`, the inputs keep their scales against each other."""
        super().__init__()
        self.each_feature = each_feature
        self.standardise = Standardise(width)
        self.register_buffer("weight", torch.zeros(outputs, width))
        self.register_buffer("bias", torch.zeros(outputs))

    def fit(
        self, inputs: np.ndarray, targets: np.ndarray, blocks: np.ndarray, sets: np.ndarray | None = None
    ) -> np.ndarray:
        """From (rows, width) and (rows, outputs). Returns each row's outputs when its whole block is left out.

        `sets` (width,) numbers each input's feature set. Those are weighed as best predicts left-out blocks too.
        """
        self.standardise.fit([inputs], sets)
        if not self.each_feature:
            self.standardise.spread.fill_(self.standardise.spread.square().mean().sqrt())
        features = self.standardise(torch.from_numpy(inputs)).double()
        wanted = torch.from_numpy(targets).double()
        centre = features.mean(dim=0)
        features -= centre
        gains = features.new_ones(()) if sets is None or not sets.any() else _best_gains(features, wanted, blocks, sets)
        weight, errors = _ridge(features.mul_(gains), wanted, blocks)
        weight = weight.T * gains
        self.weight.copy_(weight)
        self.bias.copy_(wanted.mean(dim=0) - weight @ centre)
        return (wanted - errors).numpy()

    def fit_examples(self, train: Sequence[Example], name: str, targets: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """To the held input of this name."""
        return self.fit(np.stack([each.inputs[name] for each in train]), targets, blocks, sets_of(train, name))

    def forward(self, inputs: Tensor) -> Tensor:
        # In float64, so that the result depends on neither the batch nor autocast. MPS has no such type.
        outputs = self.standardise(inputs).cpu().double() @ self.weight.cpu().double().T
        return outputs.float().to(inputs.device) + self.bias


def _ridge(features: Tensor, wanted: Tensor, blocks: np.ndarray) -> tuple[Tensor, Tensor]:
    """For centred features, at the best penalty: the (width, outputs) weights, and the left-out errors."""
    basis, variances = _principal_components(features)
    penalties = torch.from_numpy(PENALTIES_PER_FEATURE) * features.shape[1]
    left_out = LeftOut(basis, wanted, blocks)
    errors: dict[int, Tensor] = {}

    def best_with(places: range) -> int:
        new = [place for place in places if place not in errors and 0 <= place < len(penalties)]
        shares = variances / (variances + penalties[new, None])
        errors.update(zip(new, left_out.errors(shares), strict=True))
        return min(sorted(errors), key=lambda place: float(errors[place].square().sum()))

    rough = best_with(range(0, len(penalties), ROUGH_STEP))
    best = best_with(range(rough - ROUGH_STEP + 1, rough + ROUGH_STEP))
    along_basis = basis.T @ (wanted - wanted.mean(dim=0)) / (variances + penalties[best])[:, None]
    return features.T @ (basis @ along_basis), errors[best]


def _best_gains(features: Tensor, wanted: Tensor, blocks: np.ndarray, sets: np.ndarray) -> Tensor:
    """A factor for each feature. Each set after the first is tried at each weight, in turn."""
    rows = np.unique(middles(len(features), MOST_ROWS_FOR_WEIGHTS))
    features = features[rows] - features[rows].mean(dim=0)

    def gains(weights: np.ndarray) -> Tensor:
        return torch.from_numpy(np.sqrt(weights / weights.mean())[sets])

    weights = np.ones(sets.max() + 1)
    for number in range(1, len(weights)):
        trials = np.tile(weights, (len(SET_WEIGHTS), 1))
        trials[:, number] = SET_WEIGHTS
        errors = [_ridge(features * gains(trial), wanted[rows], blocks[rows])[1] for trial in trials]
        weights = trials[np.argmin([each.square().sum().item() for each in errors])]
    return gains(weights)


def _principal_components(features: Tensor) -> tuple[Tensor, Tensor]:
    """The left singular vectors (rows, rank) and the squared singular values, from the smaller of two products."""
    is_wide = features.shape[1] > len(features)
    matrix = features.numpy()  # numpy sees that the product is symmetric, and its eigenvectors come a third sooner
    variances, vectors = map(torch.from_numpy, np.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix))
    kept = variances > 1e-10 * variances[-1].clamp(min=1)
    variances = variances[kept]
    vectors = vectors[:, kept]
    return vectors if is_wide else features @ (vectors / variances.sqrt()), variances
