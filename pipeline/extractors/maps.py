import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.actors import INCEPTION
from pipeline.extractors.base import Arrays, Batch, Compute, path_option
from pipeline.extractors.frames import PAPER_FRAMES, FrameExtractor
from pipeline.extractors.i3d import I3D
from pipeline.extractors.weights import HubWeights, own_file
from pipeline.sampling import FramePasses, Frames, Sampling

if TYPE_CHECKING:
    import torch

    from pipeline.networks.precision import Formats

RESNET18 = HubWeights(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
PINNED = {"resnet18": RESNET18, "inception_v3": INCEPTION}
LAST_STAGES = {"resnet18": "layer4", "inception_v3": "Mixed_7c"}
I3D_NAME = "i3d-maps"

Network = Callable[[np.ndarray], "torch.Tensor"]  # (items, frames, height, width, RGB) to (rows, channels, h, w)


@dataclass(frozen=True)
class Maps(FrameExtractor):
    """A backbone's feature maps for each sampled frame, stored under the model's name."""

    kind = "maps"
    version = 3
    presets = {"nba": {**PAPER_FRAMES["nba"], "stage": "layer3"}, "volleyball": PAPER_FRAMES["volleyball"]}  # noqa: RUF012
    cheaper = "fewer --frames, or a smaller --size"
    bulky = True

    model: str = option("resnet18", "resnet18, inception_v3, any timm name, or i3d (stored as i3d-maps).")
    stage: str = option("last", "The stage whose output is stored, such as layer3. A head runs the ones after it.")
    pooled: bool = option(False, "Store only each map's mean, which is all that the pool head reads.")
    weights: str | None = path_option(None, "Your own weights for the model, in place of the download.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"\w[\w.-]*", self.model):
            raise InputError(f"model = {self.model}: expected i3d, or a timm name such as resnet50.a1_in1k.")
        if self.stage == LAST_STAGES.get(self.model):
            object.__setattr__(self, "stage", "last")
        if self.model == "i3d" and self.stage != "last":
            raise InputError("--model i3d stores its last maps only. Add --stage last.")

    @property
    def default_name(self) -> str:
        return (I3D_NAME if self.model == "i3d" else self.model) + ("-pooled" if self.pooled else "")

    @property
    def gpu_batch_size(self) -> int:  # type: ignore[override]
        return 1 if self.model == "i3d" else 32

    @property
    def timm_name(self) -> str:
        return PINNED[self.model].repo.removeprefix("timm/") if self.model in PINNED else self.model

    def sampling(self) -> Sampling:
        return FramePasses(self.frame_count) if self.model == "i3d" else Frames(self.frame_count)

    def settings(self) -> dict[str, Any]:
        return {"model": self.timm_name, "stage": self.stage, "pooled": self.pooled, **super().settings()}

    def weight_files(self) -> list[Path]:
        if self.model == "i3d":
            return I3D(weights=self.weights).weight_files()
        if self.weights:
            return [own_file(self.weights)]
        if self.model in PINNED:
            return [PINNED[self.model].fetch()]
        from pipeline.networks.backbones import hub_repo

        return [HubWeights(hub_repo(self.model)).fetch()]

    def load(self, device: "torch.device") -> Compute:
        import torch

        from pipeline.networks.precision import Formats

        load = self._load_i3d if self.model == "i3d" else self._load_timm
        network = load(device, Formats.of(device, self.precision))

        def compute(batch: Batch) -> Arrays:
            maps = network(batch.frames)
            maps = maps.mean((2, 3), keepdim=True, dtype=torch.float32) if self.pooled else maps
            return {"maps": maps.to(torch.float16, memory_format=torch.contiguous_format).cpu().numpy()}

        return compute

    def _load_timm(self, device: "torch.device", formats: "Formats") -> Network:
        from pipeline.networks import backbones, layers

        backbone = backbones.ImageBackbone(self.timm_name, self.frame_size, self.weight_files()[0])
        network = backbone.frozen(self.stage, device, formats)
        normalise = layers.Normalise(backbone.mean, backbone.std, device)
        return lambda frames: network(normalise(frames[:, 0]).movedim(-1, 1))

    def _load_i3d(self, device: "torch.device", formats: "Formats") -> Network:
        import torch.nn.functional as F

        network, normalise = I3D(weights=self.weights).network(device, formats)
        frames_per_row = FramePasses(self.frame_count).frames_per_row

        def rows_of(frames: np.ndarray) -> "torch.Tensor":
            maps = network.maps(normalise(frames)).float()  # one step for every eight frames
            size = (frames.shape[1] // frames_per_row, *maps.shape[3:])
            return F.interpolate(maps, size, mode="trilinear").transpose(1, 2).flatten(0, 1)

        return rows_of
