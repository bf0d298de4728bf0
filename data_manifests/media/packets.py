"""One pass over a video file's packets, decoding only its first picture."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import av.container
import av.format
import av.stream

from data_manifests.media import MAX_PIXELS
from data_manifests.media.h264 import FieldPairing

FALLBACK_FPS = 25
PLACEHOLDER_BYTES = 16  # Xvid marks some empty packets as key frames
# PyAV 18, the last for Python 3.11, fails on tags that are not UTF-8 unless told. Later ones read any, and lack this.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


class Packet(NamedTuple):
    pts: Any  # when it is shown, in ticks; or None
    dts: Any  # when it is decoded
    duration: int
    is_keyframe: bool
    is_second_field: bool  # it completes the frame that the packet before it began


@dataclass
class Packets:
    """Those of one video stream that hold a picture, in the file's order, and what is needed to time them."""

    tick: float  # seconds
    nominal_fps: float
    has_pts: bool  # AVI stores none, and FFmpeg's guesses are not in the order of display
    may_jump: bool  # the format lets its clock jump, as where recordings are joined
    listed: list[Packet] = field(default_factory=list)
    first_picture: av.VideoFrame | None = None
    reorder_depth: int = 0  # frames that the decoder holds back
    ends_mid_frame: bool = False
    last_second: float = 0.0  # that any stream of the file reaches


def open_container(path: Path) -> av.container.InputContainer:
    # An absolute path is never taken for a URL, and a playlist inside a file may not reach the network.
    options = {"protocol_whitelist": "file", "max_pixels": str(2 * MAX_PIXELS)}
    return av.open(str(path.absolute()), options=options, **ANY_METADATA)


def main_stream(container: av.container.InputContainer) -> av.VideoStream | None:
    """FFmpeg's best one, but never cover art."""
    moving = [each for each in container.streams.video if av.stream.Disposition.attached_pic not in each.disposition]
    best = container.streams.best("video")
    return next((each for each in moving if each is best), moving[0] if moving else None)


def holds_picture(packet: av.Packet) -> bool:
    return bool(packet.size) and not packet.is_discard


def decoded(stream: av.VideoStream, packet: av.Packet, is_start: bool) -> list[av.VideoFrame]:
    """A recording may start between key frames. Any later packet that cannot be decoded is damage."""
    try:
        return stream.decode(packet)
    except av.InvalidDataError:
        if is_start:
            return []
        raise


def field_pairing(stream: av.VideoStream) -> FieldPairing | None:
    """None for the codecs whose fields FFmpeg joins by itself."""
    context = stream.codec_context
    return FieldPairing(context.extradata or b"") if context.name == "h264" else None


def may_jump(format: av.format.ContainerFormat) -> bool:
    """Ogg has FFmpeg's flag too, but its long waits between pictures are real: Theora leaves out repeated frames."""
    return bool(format.flags & cast(int, av.format.Flags.ts_discont.value)) and format.name != "ogg"


def read_packets(
    container: av.container.InputContainer, stream: av.VideoStream, alive: Callable[[], object] = lambda: None
) -> Packets:
    """`alive` is called for every packet."""
    found = Packets(
        tick=float(stream.time_base or 0),
        nominal_fps=float(stream.average_rate or stream.guessed_rate or FALLBACK_FPS),
        has_pts=container.format.name != "avi",
        may_jump=may_jump(container.format),
    )
    stream.codec_context.thread_count = 1
    pairing = field_pairing(stream)
    ends: dict[int, int] = {}  # by stream, in its own ticks
    for packet in container.demux():
        alive()
        ticks = packet.dts if packet.pts is None else packet.pts
        if packet.size and ticks is not None:
            ends[packet.stream_index] = max(ends.get(packet.stream_index, 0), ticks + (packet.duration or 0))
        if packet.stream.index != stream.index:
            continue
        if found.first_picture is None:
            found.first_picture = next(iter(decoded(stream, packet, is_start=True)), None)
            found.reorder_depth = stream.codec_context.reorder_depth
        if not packet.size:
            continue
        is_second_field = pairing is not None and pairing.is_second_field(memoryview(packet), packet.is_keyframe)
        if holds_picture(packet):
            is_keyframe = packet.is_keyframe and packet.size > PLACEHOLDER_BYTES
            found.listed.append(Packet(packet.pts, packet.dts, packet.duration or 0, is_keyframe, is_second_field))
            found.ends_mid_frame = packet.is_corrupt
    seconds = [end * float(container.streams[index].time_base or 0) for index, end in ends.items()]
    found.last_second = max(seconds, default=0.0)
    return found
