import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, half, path_option
from pipeline.extractors.clips import SIDE, ClipExtractor
from pipeline.extractors.weights import HubWeights, UrlWeights, own_file, read_settings, saved_model
from pipeline.sampling import Sampling, Thinned

if TYPE_CHECKING:
    import torch

IMAGE_FRAMES = 4  # of each window, for an image model
ZOO = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics"


class VideoModel(NamedTuple):
    weights: UrlWeights
    frames: int
    stride: int  # at 25 frames a second, near the one that it was trained with at 30
    width: int


PYTORCHVIDEO = {
    "i3d_r50": VideoModel(UrlWeights(f"{ZOO}/I3D_8x8_R50.pyth"), 8, 7, 2048),
    "slowfast_r50": VideoModel(UrlWeights(f"{ZOO}/SLOWFAST_8x8_R50.pyth"), 32, 2, 2304),
    "x3d_m": VideoModel(UrlWeights(f"{ZOO}/X3D_M.pyth"), 16, 4, 2048),
}


@dataclass(frozen=True)
class Clips(ClipExtractor):
    """A vector for each clip from a model of PyTorchVideo, transformers or timm, stored under the model's name."""

    kind = "clips"
    version = 2
    gpu_batch_size = 8

    window: int | None = option(None, "Frames in a clip. [default: 16, or PyTorchVideo's own]", least=1, most=256)  # type: ignore[assignment]
    stride: int | None = option(None, "Step between them. [default: 1, or PyTorchVideo's own]", least=1, most=1000)  # type: ignore[assignment]
    model: str = option("", "pytorchvideo:NAME, hf:REPO, hf:FOLDER or timm:NAME.")
    pooled_frames: int = option(IMAGE_FRAMES, "How many of a clip's frames an image model sees.", least=1, most=256)
    weights: str | None = path_option(None, "Your own weights for PyTorchVideo or timm, in place of the download.")

    def __post_init__(self) -> None:
        zoo, _, name = str(self.model).partition(":")
        if (
            zoo not in ("pytorchvideo", "hf", "timm")
            or not name
            or (zoo == "pytorchvideo" and name not in PYTORCHVIDEO)
        ):
            known = ", ".join(f"pytorchvideo:{each}" for each in PYTORCHVIDEO)
            raise InputError(f"model = {self.model or 'nothing'}: give --model {known}, hf:REPO or timm:NAME.")
        own = PYTORCHVIDEO[name][1:3] if zoo == "pytorchvideo" else (16, 1)
        for field, default in zip(("window", "stride"), own, strict=True):
            object.__setattr__(self, field, default if getattr(self, field) is None else getattr(self, field))
        super().__post_init__()
        if zoo == "hf" and self.weights:
            raise InputError("A transformers model comes as a folder: --model hf:FOLDER.")
        if zoo == "hf" and Path(name).expanduser().is_dir():
            object.__setattr__(self, "model", f"hf:{Path(name).expanduser().absolute()}")

    @property
    def zoo(self) -> str:
        return self.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def default_name(self) -> str:
        return re.sub(r"[^\w.-]|^\W", "_", Path(self.name.partition("@")[0]).name)[:64]

    @property
    def local_weights(self) -> str | None:
        return self.name if self.zoo == "hf" else self.weights

    def with_weights(self, path: Path) -> "Clips":
        return self.configure(
            self.options() | ({"model": f"hf:{path}"} if self.zoo == "hf" else {"weights": str(path)})
        )

    @property
    def side(self) -> int:
        if self.zoo != "hf":
            return SIDE
        stated = self._saved[1].get("crop_size") or self._saved[1].get("size") or SIDE
        return stated if isinstance(stated, int) else min(filter(None, stated.values()))

    @property
    def own_frames(self) -> int | None:
        """How many a video model takes. None for an image model."""
        if self.zoo == "hf":
            config = self._saved[0] | (self._saved[0].get("vision_config") or {})
            return config.get("num_frames") or config.get("frames_per_clip")
        return PYTORCHVIDEO[self.name].frames if self.zoo == "pytorchvideo" else None

    def sampling(self) -> Sampling:
        return Thinned(super().sampling(), self.own_frames or min(self.pooled_frames, self.window or 1))

    def settings(self) -> dict[str, Any]:
        return {"model": "hf" if self.zoo == "hf" else self.model, **super().settings()}  # its files say which

    def weight_files(self) -> list[Path]:
        if self.zoo == "hf":
            return saved_model(self.name, "--model hf:FOLDER")
        if self.weights:
            return [own_file(self.weights)]
        if self.zoo == "pytorchvideo":
            return [PYTORCHVIDEO[self.name].weights.fetch()]
        from pipeline.networks.backbones import hub_repo

        return [HubWeights(hub_repo(self.name)).fetch()]

    def load(self, device: "torch.device") -> Compute:
        from pipeline.networks import layers, zoos
        from pipeline.networks.precision import Formats, Trial, lowered, trial_picture

        model = zoos.LOADERS[self.zoo](self.name, self.weight_files()[-1], self.own_frames is not None)
        normalise = layers.Normalise(model.mean, model.std, device)
        trial = Trial(trial_picture((self.side, self.side)).repeat(1, self.own_frames or 1, 1, 1, 1))
        model = lowered(model.eval().requires_grad_(False), device, Formats.of(device, self.precision), trial)

        def compute(batch: Batch) -> Arrays:
            return {"features": half(model(normalise(batch.frames).movedim(-1, 2)).float().cpu().numpy())}

        return compute

    @cached_property
    def _saved(self) -> list[dict[str, Any]]:
        """A transformers model's configuration, and its preprocessor's."""
        return [read_settings(file) for file in self.weight_files()[:2]]
