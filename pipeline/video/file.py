"""Forward decoding of a video file, skipping to a key frame only over long stretches that nobody needs."""

import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from pipeline.video.base import Picture, Size, VideoError
from pipeline.video.scan import Scan, open_container, scan_video

SEEK_GAP_FRAMES = 32  # a shorter gap is cheaper to decode than to seek over
MISSING_LAST_FRAMES_ALLOWED = 3  # some codecs end with packets that hold no picture

Frames = Generator[tuple[int, av.VideoFrame], None, None]


class VideoFile:
    def __init__(self, path: Path, digest: str) -> None:
        self._path = path
        with _as_video_error():
            self._scan = _remembered_scan(path, digest)
        self.size, self.edges = self._scan.size, self._scan.edges
        self._scalers: dict[Size, VideoReformatter] = {}
        self._may_seek = True

    def pictures(self, numbers: Sequence[int]) -> Iterator[Picture]:
        frames = self._decode(None)
        shown: av.VideoFrame | None = None
        shown_number, upcoming = -1, None
        try:
            with _as_video_error():
                for number in numbers:
                    key = int(np.searchsorted(self._scan.keyframes, number, side="right")) - 1
                    if self._may_seek and key >= 0 and self._scan.keyframes[key] > shown_number + SEEK_GAP_FRAMES:
                        frames.close()
                        frames, upcoming = self._decode_from_keyframe(key), None
                    # A packet that gives no picture leaves the one before it on screen.
                    while shown_number < number and (upcoming := upcoming or next(frames, None)):
                        if upcoming[0] > number and shown is not None:
                            break
                        (shown_number, shown), upcoming = upcoming, None
                    if shown is None or (upcoming is None and number - shown_number > MISSING_LAST_FRAMES_ALLOWED):
                        raise VideoError(f"only {shown_number + 1} of its {len(self.edges) - 1} frames can be decoded")
                    yield functools.partial(self._render, shown)
        finally:
            frames.close()

    def _decode_from_keyframe(self, key: int) -> Frames:
        """If a seek does not land on exactly that frame, go through the whole file instead."""
        target, frames = self._scan.keyframes[key], self._decode(key)
        try:
            landed = next((pair for pair in frames if pair[0] >= target), None)
        except av.FFmpegError:
            landed = None
        if landed and landed[0] == target:
            yield landed
        else:
            frames.close()
            self._may_seek, frames = False, self._decode(None)
        yield from frames

    def _decode(self, key: int | None) -> Frames:
        scan = self._scan
        with open_container(self._path) as container:
            stream = container.streams[scan.stream_index]
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.thread_count = 1  # videos are decoded side by side instead
            packets = container.demux(stream)
            if key is not None and scan.pts is not None:
                container.seek(int(scan.seek_ticks[key]), stream=stream)
                key_pts = scan.pts[scan.keyframes[key]]
                packets = itertools.dropwhile(lambda packet: packet.size and packet.pts != key_pts, packets)
            number = -1
            for packet in packets:
                for frame in stream.decode(packet):
                    if scan.pts is None or frame.pts is None:
                        number += 1
                    else:
                        number = int(np.searchsorted(scan.pts, frame.pts, side="right")) - 1
                    yield number, frame

    def _render(self, frame: av.VideoFrame, size: Size) -> np.ndarray:
        orientation = self._scan.orientation
        height, width = size[::-1] if orientation.transpose else size
        if size not in self._scalers:
            self._scalers[size] = VideoReformatter()
        with _as_video_error():
            rgb = self._scalers[size].reformat(frame, width, height, "rgb24", interpolation="BILINEAR", threads=1)
        pixels = rgb.to_ndarray().swapaxes(0, 1) if orientation.transpose else rgb.to_ndarray()
        return np.ascontiguousarray(
            pixels[:: -1 if orientation.flip_rows else 1, :: -1 if orientation.flip_columns else 1]
        )


@functools.lru_cache(maxsize=16)
def _remembered_scan(path: Path, digest: str) -> Scan:
    """Many rows may cut one long file."""
    return scan_video(path)


@contextmanager
def _as_video_error() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise VideoError(f"it cannot be decoded ({error.strerror})") from error
