"""Actor features as in GOAT: two Inception-v3 maps, joined and cropped with RoIAlign."""

from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from timm.models.inception_v3 import InceptionV3
from torch import nn
from torchvision.ops import roi_align

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Normalise, fold_norms
from pipeline.networks.precision import lowered

FINE_TAP, COARSE_TAP = "Mixed_5d", "Mixed_6e"  # 288 x 25 x 25 and 768 x 12 x 12 for a 224 x 224 frame
CROP_CELLS = 5
STEM_MARGINS = (9, 10)  # pixels that the stem's unpadded layers take off before and after


class ActorEncoder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        with torch.device("meta"):
            children = dict(InceptionV3(norm_eps=1e-3).named_children())
        names = list(children)[: list(children).index(COARSE_TAP) + 1]
        for name in names:
            checkpoint.load_into(children[name], f"{name}.")
        layers = nn.Sequential(*(children[name] for name in names)).eval().requires_grad_(False)
        fold_norms(layers, torch.zeros(1, 3, 224, 224))
        layers = cast(nn.Sequential, lowered(layers, device, dtype))
        split = names.index(FINE_TAP) + 1
        self.to_fine = layers[:split]
        self.to_coarse = layers[split:]
        self.normalise = Normalise([0.5] * 3, [0.5] * 3, device)

    def encode(self, frames: np.ndarray, boxes: np.ndarray, whole_crops: bool = False) -> np.ndarray:
        """(frames, height, width, RGB) and (frames, actors, 4) boxes in 0..1 to (frames, actors, 1056 or 1056 * 25)."""
        fine = self.to_fine(self.normalise(frames).movedim(-1, 1))
        height, width = fine.shape[2:]
        coarse = F.interpolate(self.to_coarse(fine).float(), (height, width), mode="bilinear", align_corners=True)
        maps = torch.cat([fine.float(), coarse], dim=1)
        cells = torch.from_numpy(boxes).to(maps.device) * maps.new_tensor([width, height, width, height])
        crops = roi_align(maps, list(cells), CROP_CELLS, sampling_ratio=1, aligned=True)
        return (crops.flatten(1) if whole_crops else crops.mean((2, 3))).unflatten(0, boxes.shape[:2]).cpu().numpy()

    def patches(self, frames: np.ndarray) -> np.ndarray:
        """(frames, 8 n, 8 n, RGB) to (frames, n, n, 1056).

        The padding centres each of the network's cells on one patch, so that a patch's RoIAlign is just its cell.
        """
        fine = self.to_fine(F.pad(self.normalise(frames).movedim(-1, 1), STEM_MARGINS * 2, mode="replicate"))
        coarse = self.to_coarse(fine).float()  # its cells lie on the fine cells 1, 3, 5, ...
        coarse = F.interpolate(coarse, [2 * side - 1 for side in coarse.shape[2:]], mode="bilinear", align_corners=True)
        return (
            torch.cat([fine.float(), F.pad(coarse, (1, 2, 1, 2), mode="replicate")], dim=1).movedim(1, -1).cpu().numpy()
        )
