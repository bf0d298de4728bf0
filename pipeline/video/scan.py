"""A video file's frame times, key frames and orientation, from one pass over its packets.

Headers misstate frame counts and rates, so they serve only to notice that a file was cut short.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.container
import av.stream
import numpy as np

from pipeline.video.base import MAX_HOURS, MAX_PIXELS, Size, VideoError, check_size
from pipeline.video.rendering import Orientation

MISSING_SECONDS_ALLOWED = 0.5  # between the header's duration and the last packet
FORMATS_THAT_STATE_DURATION = ("mov", "matroska", "avi", "flv", "mxf")  # for others, FFmpeg estimates it
NOT_VIDEOS = (
    "concat",
    "hls",
    "dash",
    "imf",
    "tty",
)  # a playlist's digest would miss changes in the files that it names
TRANSPORT_PACKET_BYTES = (188, 192, 204)
FALLBACK_FPS = 25
MOST_REORDERED_FRAMES = 16
PLACEHOLDER_BYTES = 16  # Xvid marks some empty packets as key frames
# PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8 unless told. Later ones read any, and lack this.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


class _Packet(NamedTuple):
    pts: Any  # in ticks, or None
    dts: Any
    duration: int
    is_keyframe: bool


@dataclass(frozen=True)
class Scan:
    stream_index: int
    size: Size
    orientation: Orientation
    interlaced: bool
    edges: np.ndarray
    pts: np.ndarray | None  # of each frame, ascending; None where only the decoder's order can be trusted
    keyframes: np.ndarray  # for each place at which decoding can start: the first frame that is then sure
    seek_ticks: np.ndarray | None  # a timestamp at or before that place; None if the file has none to seek by
    key_packets: np.ndarray  # without `pts`: its packet's number


def open_container(path: Path) -> av.container.InputContainer:
    # An absolute path is never taken for a URL, and a playlist inside a file may not reach the network.
    options = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}
    return av.open(str(path.absolute()), options=options, **ANY_METADATA)


def is_frame(packet: av.Packet) -> bool:
    return bool(packet.size) and not packet.is_discard


def decoded(stream: av.VideoStream, packet: av.Packet, is_start: bool) -> list[av.VideoFrame]:
    """A recording may start between key frames. Any later packet that cannot be decoded is damage."""
    try:
        return stream.decode(packet)
    except av.InvalidDataError:
        if is_start:
            return []
        raise


def scan_video(path: Path, alive: Callable[[], object]) -> Scan:
    with open_container(path) as container:
        stream = _main_stream(container)
        stream.codec_context.thread_count = 1
        first: av.VideoFrame | None = None
        packets, cut_short = [], False
        ends: dict[int, int] = {}  # by stream, in its own ticks
        for packet in container.demux():
            alive()
            if packet.size and (ticks := packet.dts if packet.pts is None else packet.pts) is not None:
                ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), ticks + (packet.duration or 0))
            if packet.stream.index != stream.index:
                continue
            if first is None:
                first = next(iter(decoded(stream, packet, is_start=True)), None)
            if is_frame(packet):
                is_keyframe = packet.is_keyframe and packet.size > PLACEHOLDER_BYTES
                packets.append(_Packet(packet.pts, packet.dts, packet.duration or 0, is_keyframe))
                cut_short = packet.is_corrupt
        if first is None or not packets:
            raise VideoError("no frame of it can be decoded")
        _check_whole(container, stream, ends, cut_short)

        orientation = Orientation.of(first)
        size = (first.height, max(1, round(first.width * float(stream.sample_aspect_ratio or 1))))
        check_size(*size)
        upright = (size[1], size[0]) if orientation.transpose else size
        timing = _timing(packets, first.pts, stream, trust_pts=container.format.name != "avi")
        scan = Scan(stream.index, upright, orientation, first.interlaced_frame, *timing)
    if scan.edges[-1] > MAX_HOURS * 3600:
        raise VideoError(f"by its timestamps it lasts {scan.edges[-1] / 3600:,.0f} hours; the limit is {MAX_HOURS}")
    return scan


def _main_stream(container: av.container.InputContainer) -> av.VideoStream:
    if container.format.name in NOT_VIDEOS:
        raise VideoError("it is a playlist or a text, not a video")
    moving = [
        stream for stream in container.streams.video if av.stream.Disposition.attached_pic not in stream.disposition
    ]
    if not moving:
        raise VideoError("it has no video stream")
    best = container.streams.best("video")
    stream = next((stream for stream in moving if stream is best), moving[0])
    if stream.codec_context is None:
        raise VideoError("FFmpeg has no decoder for its codec")
    if stream.height and stream.width:
        check_size(stream.height, stream.width)
    return stream


def _check_whole(
    container: av.container.InputContainer, stream: av.VideoStream, ends: dict[int, int], cut_short: bool
) -> None:
    found = max((end * float(container.streams[index].time_base or 0) for index, end in ends.items()), default=0.0)
    name, promised = container.format.name, (container.duration or 0) / av.time_base
    if name == "avi":  # FFmpeg shrinks a cut AVI's duration to fit, but not its frame count
        promised = stream.frames * float(stream.time_base or 0)
    allowed = min(MISSING_SECONDS_ALLOWED, promised / 10) + 2 / float(stream.average_rate or FALLBACK_FPS)
    remedy = "To use what is there, copy it with `ffmpeg -i IN -c copy OUT.mkv`"
    if name.startswith(FORMATS_THAT_STATE_DURATION) and promised - found > allowed:
        raise VideoError(f"it is cut short: its header promises {promised:.1f} s, but it holds {found:.1f} s. {remedy}")
    if cut_short or (name == "mpegts" and all((container.size or 0) % each for each in TRANSPORT_PACKET_BYTES)):
        raise VideoError(f"it is cut short in the middle of a frame. {remedy}")


def _timing(
    packets: list[_Packet], first_pts: int | None, stream: av.VideoStream, trust_pts: bool
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, np.ndarray | None, np.ndarray]:
    """The last five fields of `Scan`."""
    tick = float(stream.time_base or 0)
    stated_step = float(np.median([packet.duration for packet in packets])) * tick
    nominal_step = stated_step or 1 / float(stream.average_rate or stream.guessed_rate or FALLBACK_FPS)
    dts = np.array([packet.dts for packet in packets if packet.dts is not None], np.int64)
    all_pts = {packet.pts for packet in packets}

    if trust_pts and first_pts in all_pts and None not in all_pts and (np.diff(dts) >= 0).all():
        by_pts = {packet.pts: packet for packet in packets if packet.pts >= first_pts}
        shown = [by_pts[pts] for pts in sorted(by_pts)]
        pts = np.array([packet.pts for packet in shown], np.int64)
        keyframes = np.flatnonzero([packet.is_keyframe for packet in shown])
        ticks = np.array([min(shown[key].pts, shown[key].dts or shown[key].pts) for key in keyframes], np.int64)
        return _edges((pts - pts[0]) * tick, shown[-1].duration * tick, nominal_step), pts, keyframes, ticks, keyframes

    # AVI and raw streams have no presentation times; joined recordings restart theirs.
    regular = len(dts) == len(packets) and (np.diff(dts) > 0).all()
    starts = (dts - dts[0]) * tick if regular else np.arange(len(packets)) * nominal_step
    keys = np.flatnonzero([packet.is_keyframe for packet in packets])
    seekable, sure_from = regular and not trust_pts, keys[1:] + MOST_REORDERED_FRAMES
    return _edges(starts, 0.0, nominal_step), None, sure_from, dts[keys] if seekable else None, keys


def _edges(starts: np.ndarray, last_duration: float, nominal_step: float) -> np.ndarray:
    last = last_duration or (float(np.median(np.diff(starts))) if len(starts) > 1 else nominal_step)
    return np.append(starts, starts[-1] + last)
