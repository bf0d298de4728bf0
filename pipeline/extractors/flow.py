import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, Extractor, half
from pipeline.sampling import FramePairs, Sampling
from pipeline.video.base import Size, View
from pipeline.weights import UrlWeights, own_file

if TYPE_CHECKING:
    import torch

log = logging.getLogger("groupact")
FLOWNET2 = UrlWeights(
    "https://github.com/hmorimitsu/ptlflow/releases/download/weights1/flownet2-things-d63b53a7.ckpt",
    "d63b53a7",
)
FLOWNET2_TERMS = (
    "FlowNet2's published weights are for research only; commercial use needs its authors' consent. "
    "DIS (--model dis) and torchvision's RAFT do not come under those terms."
)
MAGNITUDE_SHRINK = 4
SIDES = range(32, 4097)

Estimate = Callable[[np.ndarray], np.ndarray]  # (pairs, 2, height, width, RGB) to (pairs, 2, height, width) pixels


@dataclass(frozen=True)
class Flow(Extractor):
    """Optical flow from each sampled frame to the next frame of the video."""

    kind = "flow"
    version = 1
    gpu_batch_size = 8
    cheaper = "--model dis, fewer --frames, or a smaller --size"

    model: Literal["flownet2", "dis"] = option("flownet2", "flownet2 (research only), or dis, which needs no weights.")
    frames: str = option("18", "How many frames to spread over each video, or all.")
    size: str = option("360x640", "Height x width at which flow is measured.")
    vectors: bool = option(False, "Also store the full-size (u, v) fields: 33 times the disk space.")
    weights: str | None = option(None, "NVIDIA's or ptlflow's FlowNet2 checkpoint, in place of the download.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._resolve_path("weights")
        if not re.fullmatch(r"all|[1-9]\d{0,5}", self.frames):
            raise InputError(f"frames = {self.frames}: expected a number from 1 to 999999, or all.")
        if not re.fullmatch(r"\d+[xX]\d+", self.size) or any(side not in SIDES for side in self._size):
            raise InputError(f"size = {self.size}: expected HEIGHTxWIDTH, each from {SIDES[0]} to {SIDES[-1]}.")
        if self.weights and self.model == "dis":
            raise InputError("--model dis has no weights. Leave out --weights, or use --model flownet2.")

    @property
    def _size(self) -> Size:
        height, width = map(int, self.size.lower().split("x"))
        return height, width

    @property
    def cpu_only(self) -> bool:
        return self.model == "dis"

    def sampling(self) -> Sampling:
        return FramePairs(None if self.frames == "all" else int(self.frames))

    def frame_view(self, size: Size) -> View:
        return View(self._size)

    def settings(self) -> dict[str, Any]:
        own = {"model": self.model, "size": list(self._size), "vectors": self.vectors}
        return own if self.model == "dis" else own | super().settings()

    def weight_files(self) -> list[Path]:
        if self.model == "dis":
            return []
        if self.weights:
            return [own_file(self.weights)]
        return [FLOWNET2.fetch("--weights FILE; or use --model dis, which needs none")]

    def load(self, device: "torch.device") -> Compute:
        import cv2

        cv2.setNumThreads(1)  # the runner already keeps every core busy
        estimate = _dis if self.model == "dis" else self._load_flownet2(device)
        small = (self._size[1] // MAGNITUDE_SHRINK, self._size[0] // MAGNITUDE_SHRINK)

        def compute(batch: Batch) -> Arrays:
            # A video's last frame is paired with the one before it, so its flow is turned round.
            direction = np.sign(np.diff(batch.frame_numbers)).astype(np.float32)
            vectors = estimate(batch.frames) * direction[:, :, None, None]
            lengths = np.sqrt(np.square(vectors).sum(axis=1))
            magnitude = np.stack([cv2.resize(each, small, interpolation=cv2.INTER_AREA) for each in lengths])
            return {"magnitude": half(magnitude)} | ({"vectors": half(vectors)} if self.vectors else {})

        return compute

    def _load_flownet2(self, device: "torch.device") -> Estimate:
        import torch

        from pipeline.devices import pick_dtype
        from pipeline.networks import checkpoints, flownet2

        network = flownet2.FlowNet2(checkpoints.Checkpoint.read(self.weight_files()[0], "FlowNet2"))
        log.info(FLOWNET2_TERMS)
        network.to(device, pick_dtype(device, self.precision))
        return lambda pairs: network(torch.from_numpy(pairs).to(device)).cpu().numpy()


def _dis(pairs: np.ndarray) -> np.ndarray:
    import cv2

    fields = []
    for pair in pairs:
        first, second = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in pair)
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # holds state, so never shared
        fields.append(dis.calc(first, second, None).transpose(2, 0, 1))  # type: ignore[call-overload]
    return np.ascontiguousarray(fields)
