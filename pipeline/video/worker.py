"""The process that decodes, so that a decoder that crashes or hangs costs only its own video.

Requests come on standard input and replies go to standard output, as pickles. It ends when its input does, however
its parent ended.
"""

import functools
import os
import pickle
import queue
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.video.base import Decoder, VideoError, View
from pipeline.video.folder import FrameFolder

ALIVE_EVERY_SECONDS, CLOSE_AFTER_SECONDS = 0.5, 2.0


class _Server:
    def __init__(self) -> None:
        self.decoder: Decoder | None = None
        self._sent_at = time.monotonic()
        self._file = functools.lru_cache(maxsize=8)(self._open_file)

    def open(self, path: Path, signature: str, names: list[str] | None, fps: float, threads: int) -> Any:
        if self.decoder:
            self.decoder.close()
        self.decoder = decoder = FrameFolder(path, names, fps) if names else self._file(path, signature, threads)
        return decoder.size, decoder.edges

    def frames(self, wanted: Mapping[View, np.ndarray]) -> None:
        assert self.decoder
        sets = {view: set(numbers.tolist()) for view, numbers in wanted.items()}
        numbers = sorted(set().union(*sets.values()))
        for number, picture in zip(numbers, self.decoder.pictures(numbers), strict=True):
            self.send("frame", (number, {view: view.render(picture) for view in sets if number in sets[view]}))

    def send(self, kind: str, value: Any = None) -> None:
        pickle.dump((kind, value), sys.stdout.buffer, protocol=5)
        sys.stdout.buffer.flush()
        self._sent_at = time.monotonic()

    def _open_file(self, path: Path, signature: str, threads: int) -> Decoder:
        from pipeline.video.file import VideoFile  # folders of frames need no FFmpeg

        return VideoFile(path, threads, self._alive)

    def _alive(self) -> None:
        if time.monotonic() - self._sent_at > ALIVE_EVERY_SECONDS:
            self.send("alive")


def _listen(requests: queue.SimpleQueue) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # also out of a decoder that hangs


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C here too, and the parent decides
    server, requests = _Server(), queue.SimpleQueue[tuple[str, tuple]]()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        try:
            name, arguments = requests.get(timeout=CLOSE_AFTER_SECONDS)
            server.send("done", getattr(server, name)(*arguments))
        except queue.Empty:
            if server.decoder:
                server.decoder.close()
        except (VideoError, OSError) as error:
            server.send("error", str(error))
        except Exception as error:  # whatever one odd file provokes in a decoder
            server.send("error", f"it cannot be decoded ({type(error).__name__}: {error})")


if __name__ == "__main__":
    main()
