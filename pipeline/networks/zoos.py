"""Other libraries' models, each as a function from (clips, frames, RGB, height, width) to (clips, width)."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from data_manifests import InputError
from pipeline.networks.checkpoints import Checkpoint

SLOWFAST_RATIO = 4  # the fast pathway's frames for each of the slow one's


Embed = Callable[[Any, Tensor], Tensor]  # of a network and its input


class ZooModel(nn.Module):
    def __init__(self, network: nn.Module, embed: Embed, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.embed = embed
        self.mean = mean
        self.std = std

    def forward(self, clips: Tensor) -> Tensor:
        return self.embed(self.network, clips)


def from_pytorchvideo(name: str, weights: Path, is_video: bool) -> ZooModel:
    try:
        from pytorchvideo.models import hub
    except (ImportError, AttributeError):  # it calls torch.jit.script, which torch 2.16 removed
        raise InputError(
            'This model needs PyTorchVideo, and a torch that it runs on. From the clone: pip install ".[pytorchvideo]"'
        ) from None
    network = getattr(hub, name)()
    Checkpoint.read(weights, name).load_into(network)
    network.blocks[-1].proj = nn.Identity()
    network.blocks[-1].activation = None

    def embed(network: nn.Module, clips: Tensor) -> Tensor:
        clips = clips.transpose(1, 2)
        if not name.startswith("slowfast"):
            return network(clips)
        frames = clips.shape[2]
        slow = [step * (frames - 1) // (frames // SLOWFAST_RATIO - 1) for step in range(frames // SLOWFAST_RATIO)]
        return network([clips[:, :, slow], clips])

    return ZooModel(network, embed, [0.45] * 3, [0.225] * 3)


def from_transformers(name: str, weights: Path, is_video: bool) -> ZooModel:
    from pipeline.networks.saved_models import load_saved_model

    network, processor, absent = load_saved_model(weights.parent, name, "AutoModel", may_lack="pooler.")
    method = "get_video_features" if is_video else "get_image_features"
    has_own_method = hasattr(network, method)

    def vectors(network: nn.Module, pixels: Tensor) -> Tensor:
        output: Any = getattr(network, method)(pixels) if has_own_method else network(pixels)
        pooled = None if absent else getattr(output, "pooler_output", None)  # an absent pooler would be random
        return output.last_hidden_state.mean(1) if pooled is None else pooled.flatten(1)

    return ZooModel(network, vectors if is_video else _pooled(vectors), *processor.statistics)


def from_timm(name: str, weights: Path, is_video: bool) -> ZooModel:
    from pipeline.networks.backbones import pooled_model  # timm is slow to import

    network, published = pooled_model(name, weights)
    return ZooModel(network, _pooled(lambda network, pixels: network(pixels)), published.mean, published.std)


def _pooled(of_images: Embed) -> Embed:
    return lambda network, clips: of_images(network, clips.flatten(0, 1)).float().unflatten(0, clips.shape[:2]).mean(1)


LOADERS = {"pytorchvideo": from_pytorchvideo, "hf": from_transformers, "timm": from_timm}
