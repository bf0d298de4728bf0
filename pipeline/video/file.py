"""Forward decoding of a video file, skipping to a key frame only over long stretches that nobody needs."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from data_manifests.media.packets import decoded
from pipeline.video.base import Picture, Size, VideoError
from pipeline.video.reader import PacketReader
from pipeline.video.rendering import Renderer
from pipeline.video.scan import scan_video

SEEK_GAP_FRAMES = 32  # a shorter gap is cheaper to decode than to seek over
MISSING_LAST_FRAMES_ALLOWED = 3  # some codecs end with packets that hold no picture
SKIPPING_CODECS = ("h264", "mpeg2video", "mpeg4")  # HEVC's "non-reference" frames may be referred to by a higher layer

Decoded = Generator[tuple[int, av.VideoFrame], None, None]


class VideoFile:
    """It keeps its place between calls, since many rows may cut one long file in order."""

    def __init__(self, path: Path, threads: int = 1, alive: Callable[[], object] = lambda: None) -> None:
        """`alive` is called for every packet."""
        with _as_video_error():
            scan = scan_video(path, alive)
        self.size = scan.size
        self.edges = scan.timeline.edges
        self.key_frames = scan.timeline.seek_points.frames
        self._timeline = scan.timeline
        self._interlaced = scan.interlaced
        self._reader = PacketReader(path, scan, threads, alive)
        self._renderer = Renderer(scan.orientation)
        self._may_seek = True
        self._wanted = set[int]()
        self._last_wanted = -1
        self._go_to(None)

    def pictures(self, numbers: Sequence[int]) -> Iterator[Picture]:
        self._wanted = set(numbers)
        self._last_wanted = numbers[-1]
        try:
            with _as_video_error():
                for number in numbers:
                    yield functools.partial(self._render, self._frame(number))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._frames.close()
        self._go_to(None)
        self._reader.close()

    def _go_to(self, key: int | None) -> None:
        self._frames = self._decode(None) if key is None else self._decode_from_keyframe(key)
        self._shown: av.VideoFrame | None = None
        self._upcoming: tuple[int, av.VideoFrame] | None = None
        self._shown_number = self._asked = -1

    def _frame(self, number: int) -> av.VideoFrame:
        points = self._timeline.seek_points
        key = int(np.searchsorted(points.sure_from, number, side="right")) - 1 if self._may_seek else -1
        starts_at = points.frames[key] if key >= 0 else 0
        if number < self._asked or starts_at > self._shown_number + SEEK_GAP_FRAMES:
            self._frames.close()
            self._go_to(key if starts_at else None)
        self._asked = number
        # A packet that gives no picture leaves the one before it on screen.
        while self._shown_number < number and (upcoming := self._upcoming or next(self._frames, None)):
            if upcoming[0] > number and self._shown is not None:
                self._upcoming = upcoming
                return self._shown
            (self._shown_number, self._shown) = upcoming
            self._upcoming = None
        if self._shown is None or number - self._shown_number > MISSING_LAST_FRAMES_ALLOWED:
            raise VideoError(f"only {self._shown_number + 1} of its {len(self.edges) - 1} frames can be decoded")
        return self._shown

    def _decode_from_keyframe(self, key: int) -> Decoded:
        """If a seek does not land on exactly that frame, go through the whole file instead."""
        target = self._timeline.seek_points.sure_from[key]
        frames = self._decode(key)
        try:
            landed = next((pair for pair in frames if pair[0] >= target), None)
        except av.FFmpegError:
            landed = None
        if landed and landed[0] == target:
            yield landed
        else:
            frames.close()
            self._may_seek = False
            frames = self._decode(None)
        yield from frames

    def _decode(self, key: int | None) -> Decoded:
        packets = self._reader.start_at(key)
        if self._timeline.pts is None:
            yield from self._numbered_by_order(packets, key)
        else:
            yield from self._numbered_by_time(packets, key, self._timeline.pts)

    def _numbered_by_time(self, packets: Iterator[av.Packet], key: int | None, pts: np.ndarray) -> Decoded:
        stream = self._reader.stream
        number = -1
        may_skip = stream.codec_context.name in SKIPPING_CODECS and not self._interlaced
        for packet in packets:
            if may_skip and packet.pts is not None:  # a frame that nothing refers to, and nobody wants
                own = int(np.searchsorted(pts, packet.pts))
                unwanted = own < self._last_wanted and own not in self._wanted and not packet.is_keyframe
                stream.codec_context.skip_frame = "NONREF" if unwanted else "DEFAULT"
            for frame in decoded(stream, packet, is_start=number < 0 and key is None):
                number = number + 1 if frame.pts is None else int(np.searchsorted(pts, frame.pts, "right")) - 1
                yield number, frame

    def _numbered_by_order(self, packets: Iterator[av.Packet], key: int | None) -> Decoded:
        """Decoded are counted, and the count is set right at each key frame, so a seek gives what a whole read does.

        A key frame is shown after all earlier packets, and after those later ones that come out of the decoder before
        it. After a seek these are missing for the first key frame, so counting starts at the second.
        """
        key_frames = self._timeline.seek_points.frames.tolist()
        later_keys = set(key_frames) - {0 if key is None else key_frames[key]}
        number = -1 if key is None else None
        recent: list[int] = []  # the places in the file of the frames since the last key frame
        for packet in packets:
            for frame in decoded(self._reader.stream, packet, is_start=number == -1):
                place = frame.pts or 0
                if frame.key_frame and place in later_keys:
                    number = place + sum(other > place for other in recent)
                    recent = []
                elif number is not None:
                    number += 1
                recent.append(place)
                if number is not None:
                    yield number, frame

    def _render(self, frame: av.VideoFrame, size: Size) -> np.ndarray:
        with _as_video_error():
            return self._renderer.render(frame, size)


@contextmanager
def _as_video_error() -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise VideoError(
            f"it cannot be decoded ({error.strerror}); it may be damaged, cut short or no video"
        ) from error
