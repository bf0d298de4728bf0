"""Ridge regression with its penalty chosen by leaving out one video at a time: the core of every baseline."""

import numpy as np
import torch
from torch import Tensor, nn

from heads.models.base import Standardise

PENALTIES_PER_FEATURE = np.logspace(-3, 3, 25)


class LinearFit(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.register_buffer("weight", torch.zeros(outputs, width))
        self.register_buffer("bias", torch.zeros(outputs))

    def fit(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """From (videos, width) and (videos, outputs). Returns each video's outputs when it is left out."""
        from sklearn.linear_model import RidgeCV  # slow to import, and prediction does without

        self.standardise.fit([inputs])
        penalties = PENALTIES_PER_FEATURE * inputs.shape[1]
        # With a scorer, RidgeCV keeps the held-out predictions themselves.
        fitted = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
        fitted.fit(self.standardise(torch.from_numpy(inputs)).double().numpy(), targets)
        self.weight.copy_(torch.from_numpy(fitted.coef_))
        self.bias.copy_(torch.as_tensor(fitted.intercept_))
        return fitted.cv_results_[..., np.argmin(abs(penalties - fitted.alpha_))].reshape(targets.shape)

    def forward(self, inputs: Tensor) -> Tensor:
        # In float64, so that the result depends on neither the batch nor autocast. MPS has no such type.
        outputs = self.standardise(inputs).cpu().double() @ self.weight.cpu().double().T
        return outputs.float().to(inputs.device) + self.bias
