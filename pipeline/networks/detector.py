"""People, as found by any object detector in transformers."""

import re
from pathlib import Path

import numpy as np
import torch

from pipeline.networks.layers import Conv, Linear, Normalise, fold_norms, is_plain
from pipeline.networks.people import People, person_classes
from pipeline.networks.resnets import fuse_resnets
from pipeline.networks.saved_models import load_saved_model

READS_EVERY_CELL = re.compile(r"\bencoder\b|encoder_attn\.[kv]_proj")


class PersonDetector:
    def __init__(self, folder: Path, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.processor, _ = load_saved_model(folder, name, "AutoModelForObjectDetection")
        self.people = person_classes(self.model.config.id2label, name)
        _speed_up(self.model, dtype)
        self.model.to(device).requires_grad_(False)
        self.normalise = Normalise(*self.processor.statistics, device, torch.float32)

    def detect(self, frames: np.ndarray, threshold: float) -> list[People]:
        """In each (height, width, RGB) frame."""
        outputs = self.model(pixel_values=self.normalise(frames).movedim(-1, 1))
        outputs.logits, outputs.pred_boxes = outputs.logits.cpu(), outputs.pred_boxes.cpu()
        if not (outputs.logits.isfinite().all() and outputs.pred_boxes.isfinite().all()):
            return [People.not_finite()] * len(frames)
        return [
            People.among(
                found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy(), self.people, threshold
            )
            for found in self.processor.own.post_process_object_detection(outputs, threshold, [(1, 1)] * len(frames))
        ]


def _speed_up(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Run the convolutions and the linear layers over all cells, which are most of the work, in `dtype`.

    The rest stays in float32. With all of DETR in bfloat16, small boxes overlap their exact places by only 0.92.
    """
    fold_norms(model, torch.zeros(1, 3, 256, 256))
    fuse_resnets(model)
    for name, module in list(model.named_modules()):
        if type(module) is torch.nn.Conv2d and is_plain(module):
            model.set_submodule(name, module := Conv(module.weight, module.bias, module.stride, module.padding))  # type: ignore[arg-type]
        if type(module) is torch.nn.Linear and READS_EVERY_CELL.search(name):
            model.set_submodule(name, module := Linear(module.weight, module.bias))
        if isinstance(module, Conv | Linear):
            module.to(dtype)
            if isinstance(module, Linear) or "backbone" not in name.split("."):
                module.register_forward_hook(lambda _, inputs, output: output.float())
        elif list(module.parameters(recurse=False)):
            module.register_forward_pre_hook(lambda _, inputs: tuple(map(_as_float32, inputs)))


def _as_float32(value: object) -> object:
    return value.float() if isinstance(value, torch.Tensor) and value.is_floating_point() else value
