"""A part of a video as H.264 with its sound, in an .mp4 that browsers play."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import av.container
import numpy as np

from cache.files import atomic_path
from pipeline.sampling import Part
from pipeline.video import sound
from pipeline.video.base import Size

TICK = Fraction(1, 90_000)

AddFrame = Callable[[np.ndarray, int], None]  # its RGB pixels, and its number in the source


@contextmanager
def encoder(path: Path, size: Size, source: Path, part: Part, comment: str) -> Iterator[AddFrame]:
    """Each frame keeps its time, so a variable rate stays as it is."""
    rate = Fraction(len(part.numbers) / (part.end - part.start)).limit_denominator(1001)
    with atomic_path(path) as temporary, av.open(str(temporary), "w", "mp4", {"movflags": "+faststart"}) as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "21", "bf": "0"})
        assert isinstance(stream, av.VideoStream)
        context = stream.codec_context
        context.height, context.width = size
        context.pix_fmt = "yuv420p"
        context.time_base = TICK
        context.colorspace = context.color_primaries = context.color_trc = 1  # BT.709
        track = _SoundTrack(container, source, part) if sound.has_sound(source) else None
        last = -1

        def add(pixels: np.ndarray, number: int) -> None:
            nonlocal last
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            seconds = max(0.0, part.edges[number] - part.start)
            last = max(last + 1, round(seconds / TICK))
            frame.pts = last
            frame.time_base = TICK
            container.mux(stream.encode(frame))
            if track:
                track.write_until(seconds)

        yield add
        container.mux(stream.encode())
        if track:
            track.finish()


class _SoundTrack:
    def __init__(self, container: av.container.OutputContainer, source: Path, part: Part) -> None:
        self._container = container
        self._stream = container.add_stream("aac", sound.RATE, layout="stereo")
        self._pieces = sound.sound_between(source, part.start, part.end)
        self._samples = 0

    def write_until(self, seconds: float) -> None:
        while self._samples <= seconds * sound.RATE and (piece := next(self._pieces, None)) is not None:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(piece), "fltp", "stereo")
            frame.rate = sound.RATE
            frame.time_base = Fraction(1, sound.RATE)
            frame.pts = self._samples
            self._samples += frame.samples
            self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self.write_until(np.inf)
        self._container.mux(self._stream.encode())
