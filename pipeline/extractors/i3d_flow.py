from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, Upstream, half, path_option
from pipeline.extractors.clips import SIDE, ClipExtractor
from pipeline.extractors.flow import Flow, FlowModel
from pipeline.extractors.i3d import CONVERTED
from pipeline.extractors.weights import UrlWeights, own_file

if TYPE_CHECKING:
    import torch

KINETICS_FLOW = UrlWeights(f"{CONVERTED}/flow_imagenet.pt")
VECTORS = "flow-vectors"
FASTEST = 20  # pixels in one step; the network was trained on TV-L1 flow that was clipped there


@dataclass(frozen=True)
class I3DFlow(ClipExtractor):
    """I3D's flow stream: 1024 features for each clip. Makes the flow of every frame too, if it is missing."""

    kind = "i3d-flow"
    cheaper = "--model dis"

    flow: str = option(VECTORS, "NAME or NAME@KEY of flow that was made with --frames all --vectors.")
    model: str | None = option(None, f"The flow to make: {', '.join(get_args(FlowModel))}. [default: dis]")
    weights: str | None = path_option(None, "Your own flow_imagenet.pt or model_flow.pth, in place of the download.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.upstreams()  # which checks `model`
        if self.view != "full":
            raise InputError("The flow stream always sees the whole picture. Leave out --view.")

    def upstreams(self) -> list[Upstream]:
        whole: dict[str, Any] = {"frames": "all", "vectors": True}
        maker = Flow.configure(
            whole | {"model": self.model or "dis", "size": f"{SIDE}x{SIDE}", "precision": self.precision}
        )
        exact = whole | ({"model": maker.model} if self.model else {})
        return [Upstream("flow", maker, VECTORS, exact=exact, in_place_of_frames="vectors")]

    def weight_files(self) -> list[Path]:
        return [own_file(self.weights) if self.weights else KINETICS_FLOW.fetch()]

    def load(self, device: "torch.device") -> Compute:
        import torch.nn.functional as F

        from pipeline.hardware.devices import to_device
        from pipeline.networks import checkpoints, i3d
        from pipeline.networks.precision import Formats, lowered

        network = i3d.InceptionI3D(checkpoints.Checkpoint.read(self.weight_files()[0], "flow I3D"), channels=2)
        network = lowered(network, device, Formats.of(device, self.precision))

        def compute(batch: Batch) -> Arrays:
            vectors = to_device(batch.frames, device).float()  # (clips, frames, 2, H, W), in pixels a frame
            height, width = vectors.shape[-2:]
            resized = F.interpolate(vectors.flatten(0, 1), (SIDE, SIDE), mode="bilinear", antialias=True)
            frame_seconds = np.median(np.diff(batch.upstream["times"])[..., 0], axis=1)  # of the video's own rate
            steps = vectors.new_tensor(self.stride / self.fps / frame_seconds).view(-1, 1, 1, 1, 1)
            pixels = resized.unflatten(0, vectors.shape[:2]).movedim(2, -1) * vectors.new_tensor(
                [SIDE / width, SIDE / height]
            )
            return {"features": half(network((pixels * steps / FASTEST).clamp(-1, 1)).cpu().numpy())}

        return compute
