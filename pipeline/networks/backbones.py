"""timm's image models as lists of stages, so that a cache can hold one stage's output and a head can run the rest."""

import zipfile
from pathlib import Path
from typing import Any

import timm
import timm.models
import torch
from torch import Tensor, nn

from data_manifests import InputError
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import fold_norms
from pipeline.networks.precision import TEST_SIZE, Formats, Trial, lowered, trial_picture
from pipeline.networks.resnets import fuse_resnets
from pipeline.video.base import Size

FOLDABLE_FAMILIES = ("resnet", "inception_v3")  # in which only a batch norm reads its convolution's output


def hub_repo(name: str) -> str:
    repo = _published(name).hf_hub_id
    if not repo:
        raise InputError(f"timm publishes no weights for {name}. Give your own with --weights FILE.")
    return repo


class ImageBackbone:
    """Each stage maps (frames, channels, height, width) to the same. Without `weights` they are not loaded."""

    def __init__(self, name: str, size: Size, weights: Path | None) -> None:
        published = _published(name)
        self.name = name
        self.mean = published.mean
        self.std = published.std
        self._fixed_size = size if published.fixed_input_size else None
        self._network = _create(name, {"img_size": size} if self._fixed_size else {}, weights, {"features_only": True})
        self.stage_names: list[str] = self._network.feature_info.module_name()
        self.widths: list[int] = self._network.feature_info.channels()
        self.channels_last = str(getattr(self._network, "output_fmt", "")).endswith("NHWC")

    def index(self, stage: str) -> int:
        if stage != "last" and stage not in self.stage_names:
            raise InputError(f"{self.name} has no stage {stage!r}. Its stages: {', '.join(self.stage_names)}.")
        return len(self.stage_names) - 1 if stage == "last" else self.stage_names.index(stage)

    def frozen(self, stage: str, device: torch.device, formats: Formats) -> nn.Module:
        """The network up to a stage, for inference only."""
        stages = self.stages()
        last = self.index(stage)
        network = (nn.Sequential(*stages[: last + 1]) if stages else self.whole(last)).eval().requires_grad_(False)
        if any(timm.models.is_model_in_modules(self.name, [family]) for family in FOLDABLE_FAMILIES):
            fold_norms(network, torch.zeros(1, 3, 96, 96))
            fuse_resnets(network)
        return lowered(network, device, formats, Trial(trial_picture(self._fixed_size or TEST_SIZE)))

    def whole(self, output: int = -1) -> nn.Module:
        return _OneOutput(self._network, output, self.channels_last)

    def stages(self) -> list[nn.Module]:
        """Empty for a model that timm cannot cut into a plain sequence, such as a vision transformer."""
        if type(self._network) is not timm.models.FeatureListNet or self.channels_last:
            return []
        stages: list[list[nn.Module]] = [[]]
        for name, module in self._network.items():
            stages[-1].append(module)
            if name in self._network.return_layers:
                stages.append([])
        return [nn.Sequential(*modules) for modules in stages[:-1]]


def pooled_model(name: str, weights: Path) -> tuple[nn.Module, timm.models.PretrainedCfg]:
    """For frames of 224 x 224, up to the vector before its classifier."""
    published = _published(name)
    sized = {"img_size": 224} if published.fixed_input_size else {}
    return _create(name, sized, weights, {"num_classes": 0}), published


class _OneOutput(nn.Module):
    def __init__(self, network: nn.Module, output: int, channels_last: bool) -> None:
        super().__init__()
        self.network = network
        self.output = output
        self.channels_last = channels_last

    def forward(self, frames: Tensor) -> Tensor:
        maps = self.network(frames)[self.output]
        return maps.movedim(-1, 1) if self.channels_last else maps


def _published(name: str) -> timm.models.PretrainedCfg:
    try:
        published = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        published = None
    if published is None:
        similar = timm.list_pretrained(f"{name.partition('.')[0]}*")[:8]
        hint = f"Similar ones: {', '.join(similar)}." if similar else "`timm.list_pretrained()` lists them."
        raise InputError(f"timm has no model {name!r}. {hint}")
    return published


def _create(name: str, options: dict, weights: Path | None, ending: dict) -> Any:
    if weights:
        source: dict[str, Any] = {"file": str(weights), "custom_load": False}
        if weights.suffix != ".safetensors" and not zipfile.is_zipfile(weights):  # timm would leave it to torch
            source["state_dict"] = Checkpoint.read(weights, name).tensors
        options = {**options, "pretrained": True, "pretrained_cfg_overlay": source}
    try:
        network = timm.create_model(name, **ending, **options)
        if weights and "features_only" in ending and type(network) is not timm.models.FeatureListNet:
            timm.create_model(name, **options)  # some feature networks ignore missing tensors; a whole one does not
        return network
    except Exception as error:  # unpickling a foreign file can raise nearly anything
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"timm cannot make features with {name}{f' and the weights in {weights}' if weights else ''}: "
            f"{reason} Check --model, --size and --weights."
        ) from error
