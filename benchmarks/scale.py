"""Time and memory at ten times the size: a longer video, larger frames, and more rows."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from benchmarks.faults import EXAMPLES
from benchmarks.measuring import whole_command
from data_manifests.table import write_table

GRID = ("extract", "grid", "--plugin", EXAMPLES / "own_extractor.py")  # so that the network's time hides nothing


def scale(shared: Path, folder: Path) -> Iterator[str]:
    for minutes in (12, 120):
        video = repeated(folder / f"{minutes}.mp4", (90, 160), 250, 6 * minutes)
        yield f"a video of {minutes} minutes: {_measured(folder, [(video.name, 0, '', 0)], ('pipe', *GRID))}"
    for size in ((720, 1280), (2160, 3840)):
        video = repeated(folder / f"{size[0]}.mp4", size, 25, 20)
        yield f"20 s at {size[1]}x{size[0]}: {_measured(folder, [(video.name, 0, '', 0)], ('pipe', *GRID))}"
    for rows in (10_000, 100_000):
        parts = [
            ("120.mp4", round(0.07 * number, 2), round(0.07 * (number + 1), 2), number % 97) for number in range(rows)
        ]
        commands = [("pipe", *GRID), ("pipe", *GRID), ("pipe", "status"), ("pipe", "verify")]
        commands.append(("heads", "train", "ridge", "--backbone", "grid", "--out", f"run{rows}"))
        yield f"{rows:,} rows; extract, again, status, verify, ridge: {_measured(folder, parts, *commands)}"


def repeated(path: Path, size: tuple[int, int], frames: int, times: int) -> Path:
    """A drifting pattern at 25 frames a second. It is encoded once, and its packets are written again and again."""
    pattern = np.random.default_rng(0).integers(255, size=(9, 16, 3), dtype=np.uint8)
    picture = av.VideoFrame.from_ndarray(pattern).reformat(size[1], size[0], interpolation="BICUBIC").to_ndarray()
    with av.open(str(once := path.with_name("once.mp4")), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast", "g": "50"}, width=size[1], height=size[0])
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, number * size[0] // 90, axis=1))))
        container.mux(stream.encode())
    with av.open(str(path), "w") as container:
        for repeat in range(times):
            with av.open(str(once)) as source:
                stream = stream if repeat else container.add_stream_from_template(source.streams.video[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    shift = round(repeat * frames / 25 / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)
    return path


def _measured(folder: Path, rows: list[tuple], *commands: tuple) -> str:
    shutil.rmtree(folder / "feature_cache", ignore_errors=True)
    lines = [(*row, "train") for row in rows]
    write_table(folder / "manifest.csv", ["video", "start", "end", "score", "split"], lines)
    return "; ".join("{:.1f} s, {:.0f} MB".format(*whole_command(folder, *words)) for words in commands)
