"""A transformers model from a folder. No code of the model's own is run."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from data_manifests import InputError
from pipeline.extractors.weights import PREPROCESSOR_FILES


@dataclass(frozen=True)
class Preprocessor:
    own: Any

    @property
    def statistics(self) -> tuple[list[float], list[float]]:
        """Its mean and spread, for pixels in 0..1."""
        scale = 255 * self.own.rescale_factor if self.own.do_rescale else 255
        both = (self.own.image_mean, self.own.image_std) if self.own.do_normalize else (0, 1)
        mean, std = (np.broadcast_to(np.divide(each, scale), 3).tolist() for each in both)
        return mean, std


def load_saved_model(
    folder: Path, name: str, kind: str, may_lack: str | None = None
) -> tuple[Any, Preprocessor, list[str]]:
    """`kind` names an Auto class. Also returns the absent tensors, all of which begin with `may_lack`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    local = {"local_files_only": True, "trust_remote_code": False}
    try:
        with warnings.catch_warnings(action="ignore"):
            for_images = (folder / PREPROCESSOR_FILES[0]).is_file()
            processor_type = transformers.AutoImageProcessor if for_images else transformers.AutoVideoProcessor
            processor = processor_type.from_pretrained(folder, **local)
            model, report = getattr(transformers, kind).from_pretrained(
                folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **local
            )
    except Exception as error:  # a foreign configuration can raise nearly anything
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"--model {name} is not a model that transformers' {kind} can load: {reason}") from error
    absent = sorted(report["missing_keys"])  # transformers has filled them with random numbers
    if needed := [key for key in absent if not (may_lack and key.startswith(may_lack))]:
        raise InputError(f"--model {name} lacks weights for {needed[0]} and {len(needed) - 1} other tensors.")
    return model, Preprocessor(processor), absent
