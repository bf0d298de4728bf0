from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from data_manifests.options import option
from pipeline.extractors.actors import INCEPTION, load_inception
from pipeline.extractors.base import Arrays, Batch, Compute, Extractor, half, path_option
from pipeline.extractors.weights import own_file
from pipeline.sampling import Sampling, SteppedFrames
from pipeline.video.base import Size, View

if TYPE_CHECKING:
    import torch

GRID = 32
SIDE = 8 * GRID  # the network's stride is 8


@dataclass(frozen=True)
class Patches(Extractor):
    """Inception-v3 features of a frame's 32x32 patches, for the formation detector: 2.2 MB for each frame."""

    kind = "patches"
    version = 3
    gpu_batch_size = 32
    cheaper = "a larger --step"
    bulky = True

    step: int = option(25, "Take every step-th frame. The annotated frames must be among them.", least=1)
    first: int = option(0, "The first frame to take, counting the file's or folder's frames from 0.", least=0)
    weights: str | None = path_option(None, "timm's or torchvision's Inception-v3 weights, in place of the download.")

    def sampling(self) -> Sampling:
        return SteppedFrames(self.step, self.first)

    def frame_view(self, size: Size) -> View:
        return View((SIDE, SIDE))

    def weight_files(self) -> list[Path]:
        return [own_file(self.weights) if self.weights else INCEPTION.fetch()]

    def load(self, device: "torch.device") -> Compute:
        encoder = load_inception(self, device)

        def compute(batch: Batch) -> Arrays:
            return {"patches": half(encoder.patches(batch.frames[:, 0])), "frame": batch.frame_numbers[:, 0]}

        return compute
