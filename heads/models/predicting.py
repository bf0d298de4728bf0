"""A head's predictions for some examples."""

from collections.abc import Sequence

import numpy as np
import torch

from data_manifests import InputError
from heads.data.examples import Example, batches
from heads.models.base import Head
from pipeline.hardware.devices import working_on


class Diverged(InputError):
    """These settings give numbers that are not finite."""


def predict(
    head: Head, examples: Sequence[Example], device: torch.device, batch_size: int = 1, method: str = "predict"
) -> list[np.ndarray]:
    """One at a time, a video's result does not depend on the others, not even in its last digit."""
    head.eval()
    with torch.no_grad(), working_on(device):
        outputs = [getattr(head, method)(batch).cpu() for batch in batches(examples, batch_size, device)]
    if not all(output.isfinite().all() for output in outputs):
        raise Diverged("The head's predictions are not finite. Train with a lower --lr.")
    return [each for output in outputs for each in output.double().numpy()]
