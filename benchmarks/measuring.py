"""Clocks, and the inputs that several benchmarks use."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F

from data_manifests.table import write_table


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def command(folder: Path, program: str, *arguments: object) -> float:
    """Run an installed command in a folder, and return its seconds from start to exit."""
    words = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    return seconds(lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True))


def peak_megabytes(folder: Path, program: str, *arguments: object) -> float:
    """The peak resident memory of the command or of its largest decoder, on Linux.

    A small parent starts it, as a child inherits that peak.
    """
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-c", parent, str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    return int(subprocess.check_output(words, cwd=folder)) / 1024


def best_convolution_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of the most efficient of some large convolutions, each repeated for about a second."""
    rates = []
    for batch, channels, side in [(4, 256, 56), (8, 512, 28), (4, 128, 112)]:
        x, weight = (
            torch.randn(shape).to(device, dtype, memory_format=torch.channels_last)
            for shape in ((batch, channels, side, side), (channels, channels, 3, 3))
        )
        times = [seconds(lambda: F.conv2d(x, weight, padding=1))]  # noqa: B023
        while sum(times[1:]) < 1:
            times.append(seconds(lambda: F.conv2d(x, weight, padding=1)))  # noqa: B023
        rates.append(2 * x.numel() * channels * 9 * (len(times) - 1) / sum(times[1:]))
    return max(rates)


def seeded_or_real_weights(shared: Path, network: str) -> Path:
    return Path(
        subprocess.check_output([sys.executable, shared / "tools" / f"{network}_test_weights.py"], text=True).strip()
    )


def long_video(shared: Path) -> Path:
    return next((shared / "data" / "long_video").glob("*.mp4"))


def whole_command(folder: Path, program: str, *arguments: object) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started, peak = time.perf_counter(), peak_megabytes(folder, program, *arguments)
    return time.perf_counter() - started, peak


def manifest_of(folder: Path, videos: list[Path], end: float | None = None) -> Path:
    path = folder / "manifest.csv"
    write_table(path, ["video", "end"], [(os.path.relpath(video, folder), end or "") for video in videos])
    return path
