"""Vectors that sum up one feature set over a video's time. Each keeps something that the mean loses."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heads.models.base import Standardise

SPANS, SPAN_OVERLAP = 8, 0.6  # a span's standard deviation is this share of the step between two
COMPONENTS, PAIRED_COMPONENTS = 256, 192
MOST_STEPS_FOR_COMPONENTS = 20_000
WHITENING = 0.25  # the root of its variance that a component is divided by; 0.5 would magnify noise

SUMMARIES = {  # and whether each feature of it is standardised on its own
    "spans": False,  # the means over overlapping spans of time
    "whitened spans": False,  # the same of the main components, at unit length
    "spread": True,  # the standard deviation over time
    "change": True,  # the mean step from one moment to the next
    "pairs": False,  # which components occur together: the root of their second moments' matrix
}


class Summariser(nn.Module):
    components: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.register_buffer("components", torch.zeros(width, min(width, COMPONENTS)))
        paired = min(width, PAIRED_COMPONENTS)
        self.widths = {
            "spans": SPANS * width,
            "whitened spans": SPANS * min(width, COMPONENTS),
            "spread": width,
            "change": width,
            "pairs": paired * (paired + 1) // 2,
        }

    def fit(self, videos: Sequence[np.ndarray]) -> None:
        """From (steps, width) arrays."""
        self.standardise.fit(videos)
        stride = 1 + sum(map(len, videos)) // MOST_STEPS_FOR_COMPONENTS
        steps = np.concatenate([each[place % stride :: stride] for place, each in enumerate(videos)], dtype=np.float32)
        standard = self.standardise(torch.from_numpy(steps))
        variances, vectors = torch.linalg.eigh((standard.T @ standard).double() / len(standard))  # float32 can fail
        main = slice(-self.components.shape[1], None)
        self.components.copy_((vectors / (variances.clamp(min=0) + 0.01) ** WHITENING)[:, main].flip(1))

    def forward(self, steps: Tensor) -> dict[str, Tensor]:
        """From one video's (steps, width). It works on the CPU, so that no device's rounding shows."""
        standard = self.standardise(steps.float()).cpu()
        whitened = standard @ self.components.cpu()
        spans = _span_weights(len(steps))
        return {
            "spans": (spans @ standard).flatten(),
            "whitened spans": (spans @ F.normalize(whitened, dim=1)).flatten(),
            "spread": standard.std(dim=0, correction=0),
            "change": standard.diff(dim=0).abs().sum(dim=0) / max(1, len(steps) - 1),
            "pairs": _root_of_moments(whitened[:, :PAIRED_COMPONENTS]),
        }


def _span_weights(steps: int) -> Tensor:
    """(SPANS, steps)."""
    moments = (torch.arange(steps) + 0.5) / steps
    centres = (torch.arange(SPANS) + 0.5) / SPANS
    return (-0.5 * ((moments - centres[:, None]) * SPANS / SPAN_OVERLAP).square()).softmax(dim=1)


def _root_of_moments(steps: Tensor) -> Tensor:
    """Its upper triangle. The root keeps what is rare from being drowned by what is common."""
    variances, vectors = torch.linalg.eigh((steps @ steps.T).double() / len(steps))
    directions = (vectors / (variances.clamp(min=0) + 1e-6) ** 0.25).T.float() @ steps
    rows, columns = torch.triu_indices(steps.shape[1], steps.shape[1])
    return (directions.T @ directions)[rows, columns] / len(steps)
