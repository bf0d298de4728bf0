"""Inputs of the sizes that users have, made from the reference video."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measuring import long_video

FPS = 25


def frames_of(shared: Path, size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    import av

    with av.open(str(long_video(shared))) as container:
        for frame in itertools.islice(container.decode(video=0), count):
            yield frame.to_ndarray(height=size[0], width=size[1], format="rgb24")


def encoded(path: Path, frames: Iterable[np.ndarray], megabits: float | None = None) -> Path:
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"preset": "superfast"})
        for number, pixels in enumerate(frames):
            if not number:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                stream.bit_rate = int((megabits or 0) * 1e6)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def as_jpegs(folder: Path, frames: Iterable[np.ndarray]) -> Path:
    folder.mkdir()
    for number, pixels in enumerate(frames):
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return folder


def short_clips(shared: Path, folder: Path, count: int) -> list[Path]:
    """Two seconds each, at the reference video's own size. No two are the same."""
    frames = list(frames_of(shared, (432, 768), count + 2 * FPS))
    return [encoded(folder / f"{first}.mp4", frames[first : first + 2 * FPS]) for first in range(count)]
