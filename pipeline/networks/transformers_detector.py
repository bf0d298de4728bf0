"""People, as found by any object detector in transformers."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.networks.layers import Conv, Linear, Normalise, fold_norms, is_plain
from pipeline.networks.people import People, person_classes
from pipeline.networks.precision import Formats, lowered
from pipeline.networks.resnets import fuse_resnets
from pipeline.networks.saved_models import load_saved_model

READS_EVERY_CELL = re.compile(r"\bencoder\b|encoder_attn\.[kv]_proj")


class TransformersDetector:
    def __init__(self, folder: Path, name: str, device: torch.device, formats: Formats) -> None:
        self.model, self.processor, _ = load_saved_model(folder, name, "AutoModelForObjectDetection")
        self.people = person_classes(self.model.config.id2label, name)
        _use_own_layers(self.model.requires_grad_(False))
        self.model = lowered(self.model, device, formats, exact=_exact_modules(self.model))
        self.normalise = Normalise(*self.processor.statistics, device)

    def detect(self, frames: np.ndarray, threshold: float) -> list[People]:
        outputs = self.model(pixel_values=self.normalise(frames).movedim(-1, 1))
        outputs.logits = outputs.logits.cpu()
        outputs.pred_boxes = outputs.pred_boxes.cpu()
        if not (outputs.logits.isfinite().all() and outputs.pred_boxes.isfinite().all()):
            return [People.not_finite()] * len(frames)
        return [
            People.among(
                found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy(), self.people, threshold
            )
            for found in self.processor.own.post_process_object_detection(outputs, threshold, [(1, 1)] * len(frames))
        ]


def _use_own_layers(model: Any) -> None:
    fold_norms(model, torch.zeros(1, 3, 256, 256))
    fuse_resnets(model)
    for name, module in list(model.named_modules()):
        if type(module) is torch.nn.Conv2d and is_plain(module):
            model.set_submodule(name, Conv(module.weight, module.bias, module.stride, module.padding))  # type: ignore[arg-type]
        if type(module) is torch.nn.Linear:
            model.set_submodule(name, Linear(module.weight, module.bias))


def _exact_modules(model: Any) -> list[torch.nn.Module]:
    """All but the convolutions and the linear layers over all cells, which are most of the work. They get float32."""
    exact = []
    for name, module in model.named_modules():
        if isinstance(module, Conv) or (isinstance(module, Linear) and READS_EVERY_CELL.search(name)):
            in_backbone = isinstance(module, Conv) and "backbone" in name.split(".")
            if not in_backbone:
                module.register_forward_hook(lambda _, inputs, output: output.float())
            continue
        if list(module.parameters(recurse=False)):
            module.register_forward_pre_hook(lambda _, inputs: tuple(map(_as_float32, inputs)))
        if not list(module.children()):
            exact.append(module)
    return exact


def _as_float32(value: object) -> object:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
