import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, half, path_option
from pipeline.extractors.frames import PAPER_FRAMES, FrameExtractor
from pipeline.extractors.weights import UrlWeights, own_file
from pipeline.sampling import FramePairs, Sampling

if TYPE_CHECKING:
    import torch

log = logging.getLogger("groupact")
WEIGHTS = {
    "flownet2": UrlWeights(
        "https://github.com/hmorimitsu/ptlflow/releases/download/weights1/flownet2-things-d63b53a7.ckpt", "d63b53a7"
    ),
    "raft": UrlWeights("https://download.pytorch.org/models/raft_large_C_T_SKHT_V2-ff5fadd5.pth", "ff5fadd5"),
    "raft-small": UrlWeights("https://download.pytorch.org/models/raft_small_C_T_V2-01064c6d.pth", "01064c6d"),
}
FLOWNET2_TERMS = (
    "FlowNet2's published weights are for research only; commercial use needs its authors' consent. "
    "RAFT (--model raft) and DIS (--model dis) do not come under those terms."
)
MAGNITUDE_SHRINK = 4

FlowModel = Literal["flownet2", "raft", "raft-small", "dis"]
FlowEstimator = Callable[[np.ndarray], np.ndarray]  # (pairs, 2, height, width, RGB) to (pairs, 2, height, width) pixels


@dataclass(frozen=True)
class Flow(FrameExtractor):
    """Optical flow from each sampled frame to the next frame of the video."""

    kind = "flow"
    version = 1
    presets = PAPER_FRAMES
    gpu_batch_size = 8
    cheaper = "--model dis, fewer --frames, or a smaller --size"

    model: FlowModel = option("flownet2", "flownet2 is for research only; dis needs no weights.")
    vectors: bool = option(False, "Also store the full-size (u, v) fields: 33 times the disk space.")
    remove_camera_motion: bool = option(False, "Subtract each frame's median (u, v), which is a pan's.")
    weights: str | None = path_option(
        None, "NVIDIA's, ptlflow's or mmflow's FlowNet2 file, or torchvision's RAFT file."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and self.model == "dis":
            raise InputError("--model dis has no weights. Leave out --weights, or use --model flownet2.")

    @property
    def cpu_only(self) -> bool:
        return self.model == "dis"

    def sampling(self) -> Sampling:
        return FramePairs(self.frame_count)

    def settings(self) -> dict[str, Any]:
        own = {"model": self.model, "vectors": self.vectors, "remove_camera_motion": self.remove_camera_motion}
        return own | ({"size": list(self.frame_size)} if self.model == "dis" else super().settings())

    def weight_files(self) -> list[Path]:
        if self.model == "dis":
            return []
        if self.weights:
            return [own_file(self.weights)]
        return [WEIGHTS[self.model].fetch("--weights FILE; or use --model dis, which needs none")]

    def load(self, device: "torch.device") -> Compute:
        import cv2

        cv2.setNumThreads(1)  # the runner already keeps every core busy
        estimate = dis_flow if self.model == "dis" else self._load_network(device)
        small = [side // MAGNITUDE_SHRINK for side in reversed(self.frame_size)]

        def compute(batch: Batch) -> Arrays:
            # A video's last frame is paired with the one before it, so its flow is turned round.
            direction = np.sign(np.diff(batch.frame_numbers)).astype(np.float32)
            vectors = estimate(batch.frames) * direction[:, :, None, None]
            if self.remove_camera_motion:
                vectors -= np.median(vectors, axis=(2, 3), keepdims=True)
            lengths = np.sqrt(np.square(vectors).sum(axis=1))
            magnitude = np.stack([cv2.resize(each, small, interpolation=cv2.INTER_AREA) for each in lengths])
            return {"magnitude": half(magnitude)} | ({"vectors": half(vectors)} if self.vectors else {})

        return compute

    def _load_network(self, device: "torch.device") -> FlowEstimator:
        import torch

        from pipeline.hardware.devices import to_device
        from pipeline.networks import checkpoints, flownet2, layers
        from pipeline.networks.precision import Formats, lowered

        network: torch.nn.Module
        if self.model == "flownet2":
            network = flownet2.FlowNet2(checkpoints.Checkpoint.read(self.weight_files()[0], "FlowNet2"))
            if not network.mmflow:
                log.info(FLOWNET2_TERMS)
        else:
            from pipeline.networks.raft import Raft

            network = Raft(checkpoints.Checkpoint.read(self.weight_files()[0], self.model), self.model == "raft-small")
        network = lowered(network, device, Formats.of(device, self.precision))
        return lambda pairs: layers.flow_at_any_size(network, to_device(pairs, device)).cpu().numpy()


def dis_flow(pairs: np.ndarray) -> np.ndarray:
    import cv2

    fields = []
    for pair in pairs:
        first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair)
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # holds state, so never shared
        fields.append(dis.calc(first, second, None).transpose(2, 0, 1))  # type: ignore[call-overload]
    return np.ascontiguousarray(fields)
