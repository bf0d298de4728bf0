"""A folder of numbered frames."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeline.video.base import Picture, Size, VideoError


class FrameFolder:
    def __init__(self, paths: list[Path], fps: float) -> None:
        self._paths = paths
        self.edges = np.arange(len(paths) + 1) / fps
        first = _read(paths[0])
        self.size = (first.height, first.width)

    def pictures(self, numbers: Sequence[int]) -> Iterator[Picture]:
        for number in numbers:
            yield partial(_render, _read(self._paths[number]))


def _read(path: Path) -> Image.Image:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise VideoError(f"the frame {path.name} cannot be read: {error}") from error
    if image.mode.startswith("I;16"):  # converting would clip 16-bit grey at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")


def _render(image: Image.Image, size: Size) -> np.ndarray:
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
