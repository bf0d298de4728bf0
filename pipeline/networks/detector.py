"""People, as found by any object detector in transformers."""

import re
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

from data_manifests import InputError
from pipeline.networks.layers import Conv, Linear, Normalise, fold_norms, is_plain
from pipeline.networks.resnets import fuse_resnets

PERSON_NAMES = {"person", "people", "human", "pedestrian", "player"}
READS_EVERY_CELL = re.compile(r"\bencoder\b|encoder_attn\.[kv]_proj")


class PersonDetector:
    def __init__(self, folder: Path, name: str, device: torch.device, dtype: torch.dtype) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.processor = transformers.AutoImageProcessor.from_pretrained(folder, **local)
                self.model, report = transformers.AutoModelForObjectDetection.from_pretrained(
                    folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **local
                )
        except Exception as error:  # a foreign configuration can raise nearly anything
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"--model {name} is not an object detector that transformers can load: {reason}"
            ) from error
        if absent := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
            raise InputError(f"--model {name} lacks weights for {absent[0]} and {len(absent) - 1} other tensors.")

        labels = self.model.config.id2label
        self.people = torch.tensor([int(index) for index, label in labels.items() if label.lower() in PERSON_NAMES])
        if not len(self.people):
            raise InputError(
                f"--model {name} has no class named {' or '.join(sorted(PERSON_NAMES))}. "
                f"Its classes begin: {', '.join(list(labels.values())[:10])}."
            )
        _speed_up(self.model, dtype)
        self.model.to(device).requires_grad_(False)

        scale = 255 * self.processor.rescale_factor if self.processor.do_rescale else 255
        mean, std = (self.processor.image_mean, self.processor.image_std) if self.processor.do_normalize else (0, 1)
        mean, std = (np.broadcast_to(np.divide(each, scale), 3).tolist() for each in (mean, std))
        self.normalise = Normalise(mean, std, device, torch.float32)

    def detect(self, frames: np.ndarray, threshold: float) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each (height, width, RGB) frame: x1, y1, x2, y2 in 0..1 and confidences, most confident first."""
        outputs = self.model(pixel_values=self.normalise(frames).movedim(-1, 1))
        outputs.logits, outputs.pred_boxes = outputs.logits.cpu(), outputs.pred_boxes.cpu()
        if not (outputs.logits.isfinite().all() and outputs.pred_boxes.isfinite().all()):
            return [(np.full((1, 4), np.nan), np.ones(1))] * len(frames)  # refused by the cache; never "nobody"
        people = []
        for found in self.processor.post_process_object_detection(outputs, threshold, [(1, 1)] * len(frames)):
            order = found["scores"].argsort(descending=True, stable=True)
            order = order[torch.isin(found["labels"][order], self.people)]
            people.append((found["boxes"][order].clamp(0, 1).numpy(), found["scores"][order].numpy()))
        return people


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
