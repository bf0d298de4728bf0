"""Generated videos, a tiny extractor, and ways to run the commands."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from typer.testing import CliRunner

import heads.cli
import pipeline.cli
from cache.store import Cache
from cache.view import CacheView
from data_manifests import read_manifest
from pipeline.extractors.base import half
from pipeline.extractors.clips import ClipExtractor
from pipeline.video.base import View
from pipeline.video.file import VideoFile

SHARED = Path(__file__).resolve().parents[2] / "shared"
BITS = 10


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def numbered_frame(number, shade=128):
    """A 48x160 frame whose top half spells its number in black and white bars."""
    frame = np.full((48, 16 * BITS, 3), shade, np.uint8)
    frame[:24] = np.repeat([255 * (number >> bit & 1) for bit in range(BITS)], 16)[:, None]
    return frame


def number_of(frame):
    height, width = frame.shape[:2]
    bars = frame[height // 4, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 1]
    return int((bars > 127) @ 2 ** np.arange(BITS))


def write_video(path, frames, codec="libx264", fps=25, milliseconds=None, options=None, muxing=None, prepare=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing or {}) as container:
        stream = container.add_stream(codec, rate=fps, options=options or {})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for place, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            if milliseconds is not None:
                frame.pts, frame.time_base = milliseconds[place], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def write_numbered(path, count=30, shade=128, **how):
    return write_video(path, [numbered_frame(number, shade) for number in range(count)], **how)


def opened(path):
    return VideoFile(Path(path))


def numbers_shown(video, wanted):
    return [number_of(picture(video.size)) for picture in video.pictures(wanted)]


def write_manifest(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Path(path)


def view_of(manifest="manifest.csv", cache="feature_cache", record=None):
    return CacheView(read_manifest(manifest), Cache(cache), record)


@dataclass(frozen=True)
class Numbers(ClipExtractor):
    """Stores the number that each of a clip's frames shows, and the shade of its lower half."""

    kind = "numbers"
    version = 1

    def frame_view(self, size):
        return View(size)

    def load(self, device):
        def compute(batch):
            numbers = np.array([[number_of(frame) for frame in clip] for clip in batch.frames])
            return {"features": half(numbers), "shade": batch.frames[:, 0, -4, 8, 1], "batch": batch_size(batch)}

        def batch_size(batch):
            return np.full(len(batch.frames), len(batch.frames))

        return compute


def words_of(command):
    return shlex.split(command.replace(os.sep, "/"))  # the backslashes of Windows paths would be taken for escapes


def run(command):
    """Run `pipe ...` or `heads ...` in this process. Any exception but an exit is raised."""
    program, *arguments = words_of(command)
    app = {"pipe": pipeline.cli.app, "heads": heads.cli.app}[program]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def few_epochs(arguments, epochs=2):
    """For `heads train` with these arguments. A linear head takes no such option."""
    return (
        ""
        if arguments.split()[0] in ("ridge", "pool", "per-row", "per-patch", "kernel", "auto")
        else f"--epochs {epochs}"
    )


def succeed(command):
    result = run(command)
    assert result.exit_code == 0, result.output
    return result


def refuse(command, *phrases, status=2):
    result = run(command)
    assert result.exit_code == status, result.output
    for phrase in phrases:
        assert phrase in result.stderr
    return result


def start(command, prelude=""):
    """Start a command as a process of its own, after some Python statements. It saves no bytecode, which a full
    disk would leave cut short.
    """
    program, *arguments = words_of(command)
    prelude = f"import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)\n{prelude}"  # background jobs ignore it
    code = f"{prelude}\nfrom {'pipeline' if program == 'pipe' else 'heads'}.cli import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def finish(process):
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def relative_error(found, expected):
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
