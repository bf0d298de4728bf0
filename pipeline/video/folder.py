"""A folder of numbered frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from pipeline.video.base import MAX_HOURS, Picture, Size, VideoError, check_size

QUARTER_TURNS = (5, 6, 7, 8)  # of EXIF's orientations


class FrameFolder:
    def __init__(self, folder: Path, names: Sequence[str], fps: float) -> None:
        self._folder, self._names = folder, names
        self.edges = np.arange(len(names) + 1) / fps
        if self.edges[-1] > MAX_HOURS * 3600:
            raise VideoError(f"at {fps:g} frames a second it lasts over {MAX_HOURS} hours, which is the limit")
        with _opened(folder / names[0]) as first:
            self.size = (first.width, first.height) if _is_turned(first) else (first.height, first.width)

    def pictures(self, numbers: Sequence[int]) -> Iterator[Picture]:
        for number in numbers:
            yield partial(_render, self._folder / self._names[number], {})

    def close(self) -> None:
        pass


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            check_size(image.height, image.width)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise VideoError(f"the frame {path.name} cannot be read: {error}") from error


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS


def _render(path: Path, decoded: dict[Size, Image.Image], size: Size) -> np.ndarray:
    """A JPEG is decoded at a half, a quarter or an eighth of its size, where that is still no less than `size`."""
    with _opened(path) as stored:
        stored.draft(None, size if _is_turned(stored) else (size[1], size[0]))
        if (reduced := stored.size) not in decoded:
            stored.load()
            ImageOps.exif_transpose(stored, in_place=True)
            image: Image.Image = stored
            if image.mode.startswith("I;16"):  # converting would clip 16-bit grey at 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            decoded[reduced] = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(decoded[reduced].resize((size[1], size[0]), Image.Resampling.BILINEAR))
