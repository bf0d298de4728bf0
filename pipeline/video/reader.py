"""A video file's packets, from its start or from a key frame, each with a pts that tells which frame it is."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import av.container

from data_manifests.media.packets import holds_picture, open_container
from pipeline.video.scan import Scan


class PacketReader:
    stream: av.VideoStream  # of the latest `start_at`

    def __init__(self, path: Path, scan: Scan, threads: int, alive: Callable[[], object]) -> None:
        self._path = path
        self._threads = threads
        self._alive = alive
        self._stream_index = scan.stream_index
        self._timeline = scan.timeline
        self._container: av.container.InputContainer | None = None
        self._unread: Iterator[av.Packet] = iter(())
        self._place = 0  # of the next packet that holds a picture

    def start_at(self, seek_point: int | None) -> Iterator[av.Packet]:
        """The decoder of `stream` is ready for them. None is the file's start."""
        points = self._timeline.seek_points
        if seek_point is None:
            self._reopen()
        elif points.ticks is None:
            self._read_on_to(int(points.packets[seek_point]))
        else:
            self._seek(seek_point, int(points.ticks[seek_point]))
        return self._stamped()

    def close(self) -> None:
        self._unread = iter(())
        if self._container:
            self._container.close()
            self._container = None

    def _reopen(self) -> av.container.InputContainer:
        self.close()
        self._container = open_container(self._path)
        stream = self._container.streams[self._stream_index]
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.thread_count = self._threads
        stream.codec_context.thread_type = "AUTO"
        self.stream = stream
        self._unread = self._container.demux(stream)
        self._place = 0
        return self._container

    def _read_on_to(self, place: int) -> None:
        """Without timestamps to seek by, the packets on the way are read but not decoded."""
        if not self._container or place < self._place:
            self._reopen()
        self.stream.codec_context.flush_buffers()
        while self._place < place and (packet := next(self._unread, None)) is not None:
            self._alive()
            self._place += holds_picture(packet)

    def _seek(self, seek_point: int, ticks: int) -> None:
        """A seek lands at or before the key frame."""
        container = self._container or self._reopen()
        timeline = self._timeline

        def is_early(packet: av.Packet) -> bool:
            self._alive()
            if not packet.size:
                return False
            if timeline.pts is None:
                return packet.dts != ticks
            return packet.pts != timeline.pts[timeline.seek_points.frames[seek_point]]

        container.seek(ticks, stream=self.stream)
        self._unread = itertools.dropwhile(is_early, container.demux(self.stream))
        self._place = int(timeline.seek_points.packets[seek_point])

    def _stamped(self) -> Iterator[av.Packet]:
        stamps = self._timeline.stamps
        for packet in self._unread:
            self._alive()
            if holds_picture(packet):
                if stamps is not None:
                    packet.pts = int(stamps[self._place])
                self._place += 1
            yield packet
