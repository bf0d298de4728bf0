"""A video file's size, orientation and timeline, and the checks that it is whole and within the limits."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import av
import av.container

from data_manifests.media.packets import Packets, main_stream, open_container, read_packets
from data_manifests.media.timeline import Timeline, timeline_of
from pipeline.video.base import MAX_HOURS, Size, VideoError, check_size
from pipeline.video.rendering import Orientation

MISSING_SECONDS_ALLOWED = 0.5  # between the header's duration and the last packet
FORMATS_THAT_STATE_DURATION = ("mov", "matroska", "avi", "flv", "mxf")  # for others, FFmpeg estimates it
# A playlist's digest would miss changes in the files that it names.
NOT_VIDEOS = ("concat", "hls", "dash", "imf", "tty")
TRANSPORT_PACKET_BYTES = (188, 192, 204)


@dataclass(frozen=True)
class Scan:
    stream_index: int
    size: Size
    orientation: Orientation
    interlaced: bool
    timeline: Timeline


def scan_video(path: Path, alive: Callable[[], object]) -> Scan:
    with open_container(path) as container:
        stream = _checked_stream(container)
        packets = read_packets(container, stream, alive)
        first = packets.first_picture
        if first is None or not packets.listed:
            raise VideoError("no frame of it can be decoded")
        _check_whole(container, stream, packets)

        orientation = Orientation.of(first)
        size = (first.height, max(1, round(first.width * float(stream.sample_aspect_ratio or 1))))
        check_size(*size)
        upright = (size[1], size[0]) if orientation.transpose else size
        interlaced = first.interlaced_frame or any(packet.is_second_field for packet in packets.listed)
        scan = Scan(stream.index, upright, orientation, interlaced, timeline_of(packets))
    hours = scan.timeline.edges[-1] / 3600
    if hours > MAX_HOURS:
        raise VideoError(f"by its timestamps it lasts {hours:,.0f} hours; the limit is {MAX_HOURS}")
    return scan


def _checked_stream(container: av.container.InputContainer) -> av.VideoStream:
    if container.format.name in NOT_VIDEOS:
        raise VideoError("it is a playlist or a text, not a video")
    stream = main_stream(container)
    if stream is None:
        raise VideoError("it has no video stream")
    context = stream.codec_context
    if context is None:
        raise VideoError("FFmpeg has no decoder for its codec")
    if context.height and context.width:
        check_size(context.height, context.width)
    return stream


def _check_whole(container: av.container.InputContainer, stream: av.VideoStream, packets: Packets) -> None:
    name = container.format.name
    promised = (container.duration or 0) / av.time_base
    found = packets.last_second
    if name == "avi":  # FFmpeg shrinks a cut AVI's duration to fit, but not its frame count
        promised = stream.frames * packets.tick
    allowed = min(MISSING_SECONDS_ALLOWED, promised / 10) + 2 / packets.nominal_fps
    remedy = "To use what is there, copy it with `ffmpeg -i IN -c copy OUT.mkv`"
    if name.startswith(FORMATS_THAT_STATE_DURATION) and promised - found > allowed:
        raise VideoError(f"it is cut short: its header promises {promised:.1f} s, but it holds {found:.1f} s. {remedy}")
    ends_mid_packet = name == "mpegts" and all((container.size or 0) % each for each in TRANSPORT_PACKET_BYTES)
    if packets.ends_mid_frame or ends_mid_packet:
        raise VideoError(f"it is cut short in the middle of a frame. {remedy}")
