"""Files as cameras and recorders write them."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from tests.support import numbered_frame, write_video


def grid_number(frame):
    """Of the files in `awkward_video`: binary on a 4x4 grid."""
    height, width = frame.shape[:2]
    cells = frame[height // 8 :: height // 4, width // 8 :: width // 4, 1]
    return int((cells.ravel() > 127) @ 2 ** np.arange(16))


def remuxed(source, target, retime=None):
    """The same packets in another file. `retime` gives each one's pts and dts from it and its place."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for place, packet in enumerate(each for each in old.demux(video=0) if each.size):
            if retime:
                packet.pts, packet.dts = retime(packet, place)
            packet.stream = stream
            new.mux(packet)
    return Path(target)


def write_joined(name, starts, codec="libx264", b_frames=(3, 3, 3), length=100):
    """Recordings whose clocks start at these seconds, one after the other, with their frames numbered through."""
    data = b""
    for place, (start, count) in enumerate(zip(starts, b_frames, strict=False)):
        frames = [numbered_frame(place * length + number) for number in range(length)]
        options, muxing = {"g": "25", "bf": str(count), "b": "1M"}, {"output_ts_offset": str(start)}
        data += write_video(f"part{Path(name).suffix}", frames, codec, options=options, muxing=muxing).read_bytes()
    Path(name).write_bytes(data)
    return Path(name)


def write_dropping(name, kept, codec="libx264", b_frames=3):
    """At 25 a second, but only the frames with these numbers reached the file."""
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, rate=25, options={"g": "25", "bf": str(b_frames), "b": "1M"})
        stream.codec_context.height, stream.codec_context.width = numbered_frame(0).shape[:2]
        for number in kept:
            frame = av.VideoFrame.from_ndarray(numbered_frame(number), format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(name)


def write_deep_pgm(path, grey, white):
    """`grey` is in 0..255."""
    values = (grey.astype(int) * white // 255).astype(">u2")
    Path(path).write_bytes(f"P5 {grey.shape[1]} {grey.shape[0]} {white}\n".encode() + values.tobytes())


def reencoded(source, target, kept=(0.0, 1.0), scale=1.0, crf=23, fps=None, same_speed=True):
    """A copy of the share `kept` of a video. At another `fps` it drops or repeats frames, or else changes speed."""
    with av.open(str(source)) as container:
        old = container.streams.video[0]
        rate, width, height = old.average_rate, 2 * round(old.width * scale / 2), 2 * round(old.height * scale / 2)
        frames = [frame.reformat(width, height, "yuv420p") for frame in container.decode(old)]
    frames = frames[round(kept[0] * len(frames)) : round(kept[1] * len(frames))]
    if fps and same_speed:
        frames = [frames[int(place)] for place in np.arange(0, len(frames), float(rate / fps))]
    with av.open(str(target), "w") as container:
        stream = container.add_stream("libx264", rate=fps or rate, options={"crf": str(crf), "preset": "veryfast"})
        stream.width, stream.height = width, height
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), format="yuv420p")))
        container.mux(stream.encode())
    return Path(target)
