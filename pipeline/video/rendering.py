"""From a decoded frame to upright RGB pixels of any size. A frame's pixels depend on no other frame."""

from dataclasses import dataclass

import av
import av.filter
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from pipeline.video import hdr
from pipeline.video.base import Size

SCALING = Interpolation.BILINEAR | Interpolation.FULL_CHR_H_INT  # without the flag, all is two levels too dark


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


class Renderer:
    def __init__(self, orientation: Orientation) -> None:
        self._orientation = orientation
        self._scalers: dict[Size, VideoReformatter] = {}
        self._field_takers: dict[tuple, av.filter.Graph] = {}

    def render(self, frame: av.VideoFrame, size: Size) -> np.ndarray:
        turn = self._orientation
        scaler = self._scalers.setdefault(size, VideoReformatter())
        height, width = size[::-1] if turn.transpose else size
        shown = self._top_field(frame) if frame.interlaced_frame else frame
        pixels = scaler.reformat(shown, width, height, "rgb24", interpolation=SCALING, threads=1).to_ndarray()
        if frame.color_trc in (hdr.PQ, hdr.HLG):
            pixels = hdr.tone_mapped(pixels, frame.color_trc, frame.color_primaries)
        pixels = pixels.swapaxes(0, 1) if turn.transpose else pixels
        return np.ascontiguousarray(pixels[:: -1 if turn.flip_rows else 1, :: -1 if turn.flip_columns else 1])

    def _top_field(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The other field is of another moment, and would show as combs or as a ghost."""
        kind = (frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range)
        if kind not in self._field_takers:
            graph = self._field_takers[kind] = av.filter.Graph()
            graph.threads = 1
            stated = "video_size={}x{}:pix_fmt={}:colorspace={}:range={}".format(*kind)
            source = graph.add("buffer", f"{stated}:time_base=1/25")
            graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
        self._field_takers[kind].vpush(frame)
        return self._field_takers[kind].vpull()
