"""Actor features as in GOAT: two Inception-v3 maps, joined and cropped with RoIAlign."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.inception import Inception
from pipeline.networks.layers import Normalise
from pipeline.networks.precision import Formats, Trial, lowered, trial_picture

CROP_CELLS = 5
WIDTH = 288 + 768
CLOSE_UP = np.array([107, 171])  # width and height; sizes that the network's strides divide
CONTEXT = 1.25  # times the box
STEM_MARGINS = (9, 10)  # pixels that the stem's unpadded layers take off before and after


class ActorEncoder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, formats: Formats) -> None:
        network = lowered(Inception(checkpoint), device, formats, Trial(trial_picture()))
        self.to_fine = network.to_fine
        self.to_coarse = network.to_coarse
        self.normalise = Normalise([0.5] * 3, [0.5] * 3, device)
        self.close_ups_at_once = 4 if device.type == "cpu" else 128

    def encode(self, frames: np.ndarray, boxes: np.ndarray, whole_crops: bool = False) -> np.ndarray:
        """(frames, height, width, RGB) and (frames, actors, 4) boxes in 0..1 to (frames, actors, 1056 or 1056 * 25)."""
        fine = self.to_fine(self.normalise(frames).movedim(-1, 1))
        height, width = fine.shape[2:]
        coarse = F.interpolate(self.to_coarse(fine).float(), (height, width), mode="bilinear", align_corners=True)
        maps = torch.cat([fine.float(), coarse], dim=1)
        crops = roi_align(maps, torch.from_numpy(boxes).to(maps))
        return (crops.flatten(2) if whole_crops else crops.mean((3, 4))).cpu().numpy()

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


def roi_align(maps: Tensor, boxes: Tensor) -> Tensor:
    """(frames, channels, height, width) and (frames, actors, 4) boxes in 0..1 to (frames, actors, channels, 5, 5).

    Each cell of a crop is sampled at its centre. Importing torchvision for this would take a second.
    """
    rows = _sampling_weights(boxes[..., 1], boxes[..., 3], maps.shape[2])
    columns = _sampling_weights(boxes[..., 0], boxes[..., 2], maps.shape[3])
    return torch.einsum("faxw,faywc->facyx", columns, torch.einsum("fayh,fchw->faywc", rows, maps))


def _sampling_weights(start: Tensor, end: Tensor, size: int) -> Tensor:
    """(frames, actors, 5, size): linear interpolation along one axis of the maps."""
    shares = (torch.arange(CROP_CELLS, device=start.device) + 0.5) / CROP_CELLS
    places = torch.lerp(start[..., None], end[..., None], shares) * size - 0.5
    distances = places.clamp(0, size - 1)[..., None] - torch.arange(size, device=start.device)
    return (1 - distances.abs()).relu()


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
