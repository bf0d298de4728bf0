"""A video file's frame times, key frames and orientation, from one pass over its packets.

Headers misstate frame counts and rates, so they serve only to notice that a file was cut short.
"""

from dataclasses import dataclass
from pathlib import Path

import av
import av.container
import av.stream
import numpy as np

from pipeline.video.base import Size, VideoError

MISSING_SECONDS_ALLOWED = 0.5  # between the header's duration and the last packet
FORMATS_THAT_STATE_DURATION = ("mov", "matroska", "avi", "flv")  # for others, FFmpeg estimates it
FALLBACK_FPS = 25


@dataclass(frozen=True)
class Orientation:
    transpose: bool = False
    flip_rows: bool = False  # after transposing
    flip_columns: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # FFmpeg's display matrix sends the stored point (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)


@dataclass(frozen=True)
class Scan:
    stream_index: int
    size: Size
    orientation: Orientation
    edges: np.ndarray
    pts: np.ndarray | None  # of each frame, ascending; None where only the decoder's order can be trusted
    keyframes: np.ndarray  # frame numbers, ascending; empty where seeking is not safe
    seek_ticks: np.ndarray  # for each key frame, a timestamp at or before it


def open_container(path: Path) -> av.container.InputContainer:
    # An absolute path is never taken for a URL, and a playlist inside a file may not reach the network.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="ignore")


def scan_video(path: Path) -> Scan:
    with open_container(path) as container:
        stream = _main_stream(container)
        stream.codec_context.thread_count = 1
        first: av.VideoFrame | None = None
        packets = []  # pts, dts, duration, is_keyframe
        ends: dict[int, int] = {}  # by stream, in its own ticks
        cut_short = False
        for packet in container.demux():
            if packet.size and (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                ends[packet.stream.index] = max(ends.get(packet.stream.index, 0), ticks + (packet.duration or 0))
            if packet.stream.index != stream.index:
                continue
            if first is None:
                first = next(iter(stream.decode(packet)), None)
            if packet.size and not packet.is_discard:
                packets.append((packet.pts, packet.dts, packet.duration or 0, packet.is_keyframe))
                cut_short = packet.is_corrupt
        if first is None or not packets:
            raise VideoError("no frame of it can be decoded")
        _check_whole(container, stream, ends, cut_short)

        orientation = Orientation.of(first)
        size = (first.height, round(first.width * float(stream.sample_aspect_ratio or 1)))
        timing = _timing(packets, first.pts, stream, trust_pts=container.format.name != "avi")
        return Scan(stream.index, (size[1], size[0]) if orientation.transpose else size, orientation, *timing)


def _main_stream(container: av.container.InputContainer) -> av.VideoStream:
    moving = [
        stream for stream in container.streams.video if av.stream.Disposition.attached_pic not in stream.disposition
    ]
    if not moving:
        raise VideoError("it has no video stream")
    best = container.streams.best("video")
    stream = next((stream for stream in moving if stream is best), moving[0])
    if stream.codec_context is None:
        raise VideoError("FFmpeg has no decoder for its codec")
    return stream


def _check_whole(
    container: av.container.InputContainer, stream: av.VideoStream, ends: dict[int, int], cut_short: bool
) -> None:
    found = max((end * float(container.streams[index].time_base or 0) for index, end in ends.items()), default=0.0)
    promised = (container.duration or 0) / av.time_base
    if container.format.name == "avi":  # FFmpeg shrinks a cut AVI's duration to fit, but not its frame count
        promised = stream.frames * float(stream.time_base or 0)
    if container.format.name.startswith(
        FORMATS_THAT_STATE_DURATION
    ) and promised - found > MISSING_SECONDS_ALLOWED + 2 / float(stream.average_rate or FALLBACK_FPS):
        raise VideoError(f"it is cut short: its header promises {promised:.1f} s, but it holds {found:.1f} s")
    if cut_short:
        raise VideoError("it is cut short in the middle of a frame")


def _timing(
    packets: list[tuple], first_pts: int | None, stream: av.VideoStream, trust_pts: bool
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, np.ndarray]:
    """The last four fields of `Scan`."""
    tick = float(stream.time_base or 0)
    stated_step = float(np.median([packet[2] for packet in packets])) * tick
    nominal_step = stated_step or 1 / float(stream.average_rate or stream.guessed_rate or FALLBACK_FPS)
    dts = np.array([packet[1] for packet in packets if packet[1] is not None], np.int64)
    all_pts = {packet[0] for packet in packets}
    no_keyframes = np.empty(0, np.int64)

    if trust_pts and first_pts in all_pts and None not in all_pts and (np.diff(dts) >= 0).all():
        by_pts = {packet[0]: packet for packet in packets if packet[0] >= first_pts}
        shown = [by_pts[pts] for pts in sorted(by_pts)]
        pts = np.array([packet[0] for packet in shown], np.int64)
        keyframes = np.flatnonzero([packet[3] for packet in shown])
        seek_ticks = np.array([min(shown[key][0], shown[key][1] or shown[key][0]) for key in keyframes], np.int64)
        return _edges((pts - pts[0]) * tick, shown[-1][2] * tick, nominal_step), pts, keyframes, seek_ticks

    # AVI and raw streams have no presentation times; joined recordings restart theirs.
    regular = len(dts) == len(packets) and (np.diff(dts) > 0).all()
    starts = (dts - dts[0]) * tick if regular else np.arange(len(packets)) * nominal_step
    return _edges(starts, 0.0, nominal_step), None, no_keyframes, no_keyframes


def _edges(starts: np.ndarray, last_duration: float, nominal_step: float) -> np.ndarray:
    last = last_duration or (float(np.median(np.diff(starts))) if len(starts) > 1 else nominal_step)
    return np.append(starts, starts[-1] + last)
