"""What video files and frame folders have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from data_manifests.media import MAX_PIXELS

Size = tuple[int, int]  # height, width
Picture = Callable[[Size], np.ndarray]  # renders one frame, upright, as (height, width, 3) uint8 RGB

MAX_ELONGATION = 32
MAX_HOURS = 100


class VideoError(Exception):
    """One video cannot be used. The others go on."""


class Decoder(Protocol):
    size: Size  # as displayed
    edges: np.ndarray  # (frames + 1,) seconds: frame i is on screen from edges[i] to edges[i + 1]; edges[0] is 0
    key_frames: np.ndarray  # the numbers of those that can be decoded without earlier ones

    def pictures(self, numbers: Sequence[int]) -> Iterator[Picture]:
        """The frames with these ascending numbers."""

    def close(self) -> None:
        """Let go of the file. `pictures` opens it again."""


@dataclass(frozen=True)
class View:
    """How a network sees a frame: resized, then perhaps cut to its centre."""

    size: Size
    crop: Size | None = None

    def render(self, picture: Picture) -> np.ndarray:
        pixels = picture(self.size)
        if self.crop is None:
            return pixels
        top = (self.size[0] - self.crop[0]) // 2
        left = (self.size[1] - self.crop[1]) // 2
        return pixels[top : top + self.crop[0], left : left + self.crop[1]]


def scaled(size: Size, factor: float) -> Size:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS or max(height, width) > MAX_ELONGATION * min(height, width):
        raise VideoError(
            f"its frames are {width} x {height}; the limit is as many pixels as 8192 x 8192, "
            f"with one side at most {MAX_ELONGATION} times the other"
        )
