"""Opening a source, whether it is a file or a folder of frames, in one of a pool of watched processes."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from cache.identity.digests import Stamp
from cache.recipe import Source
from pipeline.terminal.interrupts import when_stopped
from pipeline.video.base import Size, VideoError, View

STALL_SECONDS = 30  # without reading a single packet; GROUPACT_STALL_SECONDS changes it
CHANGED = "it changed while it was being read; run the command again"


class Video:
    """A decoding process, with the video that it has open."""

    size: Size  # as displayed
    edges: np.ndarray  # (frames + 1,) seconds: frame i is on screen from edges[i] to edges[i + 1]
    key_frames: np.ndarray  # their numbers

    def __init__(self) -> None:
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pipeline.video.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        )
        self.holds: tuple | None = None
        self.used = np.empty(0, int)  # frame numbers, since it was handed out
        self.is_busy = False
        self.has_ended = threading.Event()
        self._silent_seconds: int | None = None  # None unless a reply is awaited
        self._stall_seconds = 0.0
        threading.Thread(target=self._watch, daemon=True).start()

    def open(self, path: Path, stamp: Stamp, source: Source, threads: int) -> None:
        self.used = np.empty(0, int)
        if self.holds != (wanted := _identity(path, stamp, source)):
            self.holds = None
            for _, value in self._ask("open", *wanted[:2], stamp.frames, source.folder_fps, threads):
                self.size, self.edges, self.key_frames = value
            self.holds = wanted

    def frames(self, wanted: Mapping[View, np.ndarray]) -> Iterator[tuple[int, dict[View, np.ndarray]]]:
        """In ascending order, each wanted frame's number, with its pixels in the views that want it."""
        self.used = np.unique(np.concatenate([self.used, *wanted.values()]))
        yield from (value for kind, value in self._ask("frames", wanted) if kind == "frame")

    def close_file(self) -> None:
        """It is opened again when more frames are asked for."""
        with suppress(VideoError):
            list(self._ask("close"))

    def kill(self) -> None:
        self.has_ended.set()
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        _all.discard(self)

    @property
    def is_ready(self) -> bool:
        return not self.is_busy and self._process.poll() is None

    def _ask(self, name: str, *arguments: Any) -> Iterator[tuple[str, Any]]:
        assert self._process.stdin and self._process.stdout
        self._stall_seconds = float(os.environ.get("GROUPACT_STALL_SECONDS") or STALL_SECONDS)
        self.is_busy = True
        with self._awaiting():
            pickle.dump((name, arguments), self._process.stdin)
            self._process.stdin.flush()
        while self.is_busy:
            with self._awaiting():
                kind, value = pickle.load(self._process.stdout)
            self.is_busy = kind not in ("done", "error")
            if kind == "error":
                raise VideoError(value)
            if kind != "alive":
                yield kind, value

    @contextmanager
    def _awaiting(self) -> Iterator[None]:
        self._silent_seconds = 0
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError):
            stalled = self._silent_seconds > self._stall_seconds
            self.kill()
            if stalled:
                raise VideoError(
                    f"its decoder hung for {self._stall_seconds:g} s, and was stopped; "
                    "if the storage is that slow, set GROUPACT_STALL_SECONDS"
                ) from None
            raise VideoError(f"its decoder crashed (exit status {self._process.returncode})") from None
        finally:
            self._silent_seconds = None

    def _watch(self) -> None:
        """Seconds are counted, not read from a clock, so that a job that was suspended has not hung."""
        while not self.has_ended.wait(1):
            with suppress(TypeError):  # nothing is awaited
                self._silent_seconds += 1  # type: ignore[operator]
                if self._silent_seconds > self._stall_seconds:
                    self._process.kill()


_all: set[Video] = set()
_idle: list[Video] = []
_lock = threading.Lock()


@contextmanager
def open_video(path: Path, stamp: Stamp, source: Source, threads: int = 1) -> Iterator[Video]:
    """If the video is no longer as it was when stamped, the block ends with an error."""
    video = _take(_identity(path, stamp, source))
    try:
        video.open(path, stamp, source, threads)
        if source.folder_fps:
            _require_most_frames(video.edges, source.folder_fps, source.start, source.end)
        yield video
        if not stamp.still_fits(path, video.used):
            raise VideoError(CHANGED)
    except VideoError:
        if not stamp.still_fits(path, video.used):
            raise VideoError(CHANGED) from None
        raise
    finally:
        if video.is_ready:
            _idle.append(video)
        else:
            video.close()


def close_idle_files() -> None:
    """Windows does not let the caller move or delete a video that a decoder has open."""
    with _lock:
        for video in _idle:
            video.close_file()


@atexit.register
@when_stopped
def stop_decoders() -> None:
    for video in list(_all):
        video.kill()


def _identity(path: Path, stamp: Stamp, source: Source) -> tuple:
    return path.absolute(), stamp.signature + stamp.inodes, source.folder_fps


def _take(identity: tuple) -> Video:
    with _lock:
        while _idle:
            video = next((each for each in reversed(_idle) if each.holds == identity), _idle[-1])
            _idle.remove(video)
            if video.is_ready:
                return video
            video.close()
    video = Video()
    _all.add(video)
    return video


def _require_most_frames(edges: np.ndarray, fps: float, start: float, end: float | None) -> None:
    """A picture that stays through a short gap is as in a video that dropped frames. Mostly gaps are no footage."""
    first = round(start * fps)
    stop = round(min(end or edges[-1], edges[-1]) * fps)
    present = np.ptp(np.searchsorted(edges, [(first - 0.5) / fps, (stop - 0.5) / fps]))
    if 2 * present < stop - first:
        raise VideoError(
            f"by their numbers, {stop - first - present:,} of its {stop - first:,} frames from {first / fps:g} to "
            f"{stop / fps:g} s are missing. Choose a stretch without gaps by `start` and `end`, which count missing "
            "frames too; or if none are missing, renumber the frames"
        )
