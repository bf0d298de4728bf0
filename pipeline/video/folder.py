"""A folder of numbered frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from data_manifests.media.frame_folders import frame_steps
from pipeline.video.base import MAX_HOURS, Picture, Size, VideoError, check_size

QUARTER_TURNS = (5, 6, 7, 8)  # of EXIF's orientations


class FrameFolder:
    def __init__(self, folder: Path, names: Sequence[str], fps: float) -> None:
        self._folder = folder
        self._names = names
        steps = frame_steps(names)
        if (steps[-1] + 1) / fps > MAX_HOURS * 3600:
            raise VideoError(
                f"by its frames' numbers, at {fps:g} a second, it lasts over {MAX_HOURS} hours, which is the limit"
            )
        self.edges = np.array([*steps, steps[-1] + 1]) / fps
        self.key_frames = np.arange(len(names))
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
            image = _in_eight_bits(stored)
            decoded[reduced] = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(decoded[reduced].resize((size[1], size[0]), Image.Resampling.BILINEAR))


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip deeper grey at 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    grey = np.asarray(image)
    if image.mode.startswith("I;16") or image.format == "PPM":  # Pillow stretches any deep PGM to 16 bits
        (bits,) = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))
        grey = grey >> (bits - 8)
    elif image.mode == "F" and grey.max() <= 1:
        grey = (255 * grey).round()
    if not 0 <= grey.min() <= grey.max() <= 255:
        raise ValueError(
            f"its values run from {grey.min():g} to {grey.max():g}, and it does not say which is white; "
            "save the frames with 8 or 16 unsigned bits"
        )
    return Image.fromarray(grey.astype(np.uint8))
