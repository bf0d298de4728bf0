"""Actor features as in GOAT: two Inception-v3 maps, joined and cropped with RoIAlign."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from timm.models.inception_v3 import InceptionV3
from torch import nn
from torchvision.ops import roi_align

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Normalise, fold_norms
from pipeline.networks.precision import Formats, Trial, lowered, trial_picture

FINE_TAP, COARSE_TAP = "Mixed_5d", "Mixed_6e"  # 288 x 25 x 25 and 768 x 12 x 12 for a 224 x 224 frame
CROP_CELLS = 5
WIDTH = 288 + 768
CLOSE_UP = np.array([107, 171])  # width and height; sizes that the network's strides divide
CONTEXT = 1.25  # times the box
STEM_MARGINS = (9, 10)  # pixels that the stem's unpadded layers take off before and after


class ActorEncoder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, formats: Formats) -> None:
        with torch.device("meta"):
            children = dict(InceptionV3(norm_eps=1e-3).named_children())
        names = list(children)[: list(children).index(COARSE_TAP) + 1]
        for name in names:
            checkpoint.load_into(children[name], f"{name}.")
        layers = nn.Sequential(*(children[name] for name in names)).eval().requires_grad_(False)
        fold_norms(layers, torch.zeros(1, 3, 224, 224))
        layers = lowered(layers, device, formats, Trial(trial_picture()))
        split = names.index(FINE_TAP) + 1
        self.to_fine = layers[:split]
        self.to_coarse = layers[split:]
        self.normalise = Normalise([0.5] * 3, [0.5] * 3, device)
        self.close_ups_at_once = 4 if device.type == "cpu" else 128

    def encode(self, frames: np.ndarray, boxes: np.ndarray, whole_crops: bool = False) -> np.ndarray:
        """(frames, height, width, RGB) and (frames, actors, 4) boxes in 0..1 to (frames, actors, 1056 or 1056 * 25)."""
        fine = self.to_fine(self.normalise(frames).movedim(-1, 1))
        height, width = fine.shape[2:]
        coarse = F.interpolate(self.to_coarse(fine).float(), (height, width), mode="bilinear", align_corners=True)
        maps = torch.cat([fine.float(), coarse], dim=1)
        cells = torch.from_numpy(boxes).to(maps.device) * maps.new_tensor([width, height, width, height])
        crops = roi_align(maps, list(cells), CROP_CELLS, sampling_ratio=1, aligned=True)
        return (crops.flatten(1) if whole_crops else crops.mean((2, 3))).unflatten(0, boxes.shape[:2]).cpu().numpy()

    def encode_close_ups(
        self, frames: np.ndarray, boxes: np.ndarray, valid: np.ndarray, whole_crops: bool = False
    ) -> np.ndarray:
        """The same, but the network sees each person alone, at one size. Empty slots are zero."""
        features = np.zeros((*valid.shape, WIDTH * CROP_CELLS**2 if whole_crops else WIDTH), np.float32)
        people = np.argwhere(valid)
        for first in range(0, len(people), self.close_ups_at_once):
            some = people[first : first + self.close_ups_at_once]
            pictures, within = zip(*(_close_up(frames[step], boxes[step, slot]) for step, slot in some), strict=True)
            features[*some.T] = self.encode(np.stack(pictures), np.stack(within)[:, None], whole_crops)[:, 0]
        return features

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


def _close_up(frame: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A picture of the person and what is around them, and their box in 0..1 of that."""
    size = np.array(frame.shape[1::-1])
    corners = box.reshape(2, 2) * size
    extent = CLOSE_UP * CONTEXT * (np.ptp(corners, axis=0) / CLOSE_UP).max()
    start = np.floor(corners.mean(axis=0) - extent / 2).clip(0, size - 1).astype(int)
    end = np.ceil(corners.mean(axis=0) + extent / 2).clip(start + 1, size).astype(int)
    method = cv2.INTER_AREA if (end - start > CLOSE_UP).all() else cv2.INTER_LINEAR
    picture = cv2.resize(frame[start[1] : end[1], start[0] : end[0]], CLOSE_UP.tolist(), interpolation=method)
    return picture, ((corners - start) / (end - start)).ravel().astype(np.float32)
