"""The process that decodes, so that a decoder that crashes or hangs costs only its own video.

Requests come through the pipe of standard input and replies go through that of standard output, as pickles. It ends
when its input does, however its parent ended.
"""

import functools
import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pipeline.video.base import Decoder, VideoError, View
from pipeline.video.folder import FrameFolder

ALIVE_EVERY_SECONDS = 0.5
CLOSE_AFTER_SECONDS = 2.0


class _Server:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self.decoder: Decoder | None = None
        self._sent_at = time.monotonic()
        self._file = functools.lru_cache(maxsize=8)(self._open_file)

    def open(self, path: Path, signature: str, names: list[str] | None, fps: float, threads: int) -> Any:
        self.close()
        self.decoder = decoder = FrameFolder(path, names, fps) if names else self._file(path, signature, threads)
        return decoder.size, decoder.edges, decoder.key_frames

    def frames(self, wanted: Mapping[View, np.ndarray]) -> None:
        assert self.decoder
        sets = {view: set(numbers.tolist()) for view, numbers in wanted.items()}
        numbers = sorted(set().union(*sets.values()))
        for number, picture in zip(numbers, self.decoder.pictures(numbers), strict=True):
            self.send("frame", (number, {view: view.render(picture) for view in sets if number in sets[view]}))

    def close(self) -> None:
        if self.decoder:
            self.decoder.close()

    def send(self, kind: str, value: Any = None) -> None:
        pickle.dump((kind, value), self._replies, protocol=5)
        self._replies.flush()
        self._sent_at = time.monotonic()

    def _open_file(self, path: Path, signature: str, threads: int) -> Decoder:
        from pipeline.video.file import VideoFile  # folders of frames need no FFmpeg

        return VideoFile(path, threads, self._alive)

    def _alive(self) -> None:
        if time.monotonic() - self._sent_at > ALIVE_EVERY_SECONDS:
            self.send("alive")


def _take_over(descriptor: int) -> int:
    """Move a standard stream's pipe to a descriptor that no library knows of.

    On Windows, loading a DLL looks at standard input, and waits for ever if another thread is reading that. And
    whatever a library prints is no reply.
    """
    own = os.dup(descriptor)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor)
    os.close(nothing)
    return own


def _listen(pipe: BinaryIO, requests: queue.SimpleQueue) -> None:
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(0)  # also out of a decoder that hangs


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C here too, and the parent decides
    incoming = os.fdopen(_take_over(0), "rb")
    outgoing = os.fdopen(_take_over(1), "wb")
    server = _Server(outgoing)
    requests = queue.SimpleQueue[tuple[str, tuple]]()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    while True:
        try:
            name, arguments = requests.get(timeout=CLOSE_AFTER_SECONDS)
            server.send("done", getattr(server, name)(*arguments))
        except queue.Empty:
            server.close()
        except (VideoError, OSError) as error:
            server.send("error", str(error))
        except Exception as error:  # whatever one odd file provokes in a decoder
            server.send("error", f"it cannot be decoded ({type(error).__name__}: {error})")


if __name__ == "__main__":
    main()
