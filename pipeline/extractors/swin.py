from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, half, path_option
from pipeline.extractors.clips import ClipExtractor
from pipeline.extractors.weights import HubWeights, UrlWeights, own_file

if TYPE_CHECKING:
    import torch

KINETICS = {
    "swin-t": UrlWeights("https://download.pytorch.org/models/swin3d_t-7615ae03.pth", "7615ae03"),
    "swin-s": UrlWeights("https://download.pytorch.org/models/swin3d_s-da41c237.pth", "da41c237"),
    "swin-b": UrlWeights("https://download.pytorch.org/models/swin3d_b_22k-7c6ae6fa.pth", "7c6ae6fa"),
}
IMAGENET = {
    "swin-t": HubWeights(
        "timm/swin_tiny_patch4_window7_224.ms_in1k",
        "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
        "fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
    ),
    "swin-s": HubWeights("timm/swin_small_patch4_window7_224.ms_in1k"),
    "swin-b": HubWeights("timm/swin_base_patch4_window7_224.ms_in22k_ft_in1k"),
}


@dataclass(frozen=True)
class Swin(ClipExtractor):
    """Video Swin Transformer: 1024 (swin-b) or 768 features for each clip."""

    kind = "swin"
    version = 2
    presets = {"logo": {"clips": 540, "stretch": True, "window": 32, "stride": 2}}  # noqa: RUF012
    named_weights = ("kinetics", "imagenet")
    gpu_batch_size = 8
    cheaper = "--model swin-t, --clips 32, or a larger --hop"

    model: Literal["swin-b", "swin-s", "swin-t"] = option("swin-b", "Size of the network.")
    weights: str = path_option(
        "kinetics", "kinetics, imagenet (an image Swin, inflated), or a torchvision or timm file."
    )

    def settings(self) -> dict[str, Any]:
        return {"model": self.model, **super().settings()}

    def weight_files(self) -> list[Path]:
        if self.weights == "kinetics":
            return [KINETICS[self.model].fetch("--weights FILE; or use --weights imagenet, from the Hugging Face hub")]
        return [IMAGENET[self.model].fetch() if self.weights == "imagenet" else own_file(self.weights)]

    def load(self, device: "torch.device") -> Compute:
        from pipeline.networks import checkpoints, layers, swin
        from pipeline.networks.precision import Formats, lowered

        checkpoint = checkpoints.Checkpoint.read(self.weight_files()[0], self.model)
        if checkpoint.take("patch_embed.proj.weight").dim() == 4:
            checkpoint = swin.inflate(checkpoint)
        network = swin.VideoSwin(checkpoint, self.model)
        exact = [network.embed, network.embed_norm]  # the norm magnifies the rounding errors of flat areas
        network = lowered(network, device, Formats.of(device, self.precision), exact=exact)
        normalise = layers.Normalise(layers.IMAGENET_MEAN, layers.IMAGENET_STD, device)

        def compute(batch: Batch) -> Arrays:
            return {"features": half(network(normalise(batch.frames)).cpu().numpy())}

        return compute
