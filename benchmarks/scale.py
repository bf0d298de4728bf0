"""Time and memory at ten times the size: a longer video, larger frames, and more rows."""

import itertools
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from benchmarks.faults import EXAMPLES
from benchmarks.footage import encoded
from benchmarks.measuring import whole_command
from data_manifests.table import write_table
from heads.demo.videos import SECONDS, Routine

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


def group(shared: Path, folder: Path) -> Iterator[str]:
    """With the detector, on a minute of a street at 720p. Then without it, on drawn dancers with imported boxes."""
    with av.open(str(shared / "data" / "tracking" / "TUD-Stadtmitte.mp4")) as container:
        street = [frame.to_ndarray(width=1280, height=720, format="rgb24") for frame in container.decode(video=0)]
    encoded(folder / "street.mp4", itertools.islice(itertools.cycle(street + street[::-1]), 1500))
    yield f"60 s at 720p: {_measured(folder, [('street.mp4', 0, '', 0)], ('pipe', 'extract-group'))}"

    Routine.at_random(np.random.default_rng(0)).write(folder / "once.mp4")
    line = {
        "boxes": np.array([[0.1 + 0.2 * place, 0.58, 0.18, 0.54] for place in range(5)]),
        "box_label": ["person"] * 5,
    }
    for minutes in (12, 120):
        _joined(folder / "once.mp4", folder / "long.mp4", SECONDS, 60 * minutes // SECONDS)
        boxes = {("long", f"{25 * second // 2 + 6:06d}"): line for second in range(120 * minutes)}
        (folder / "boxes.pkl").write_bytes(pickle.dumps(boxes))
        commands = [("pipe", "import", "boxes", "boxes.pkl", "--fps", "25"), ("pipe", "extract-group")]
        yield f"{minutes} minutes; import, extract: {_measured(folder, [('long.mp4', 0, '', 0)], *commands)}"


def repeated(path: Path, size: tuple[int, int], frames: int, times: int, seed: int = 0) -> Path:
    """A drifting pattern at 25 frames a second. It is encoded once, and its packets are written again and again."""
    pattern = np.random.default_rng(seed).integers(255, size=(9, 16, 3), dtype=np.uint8)
    picture = av.VideoFrame.from_ndarray(pattern).reformat(size[1], size[0], interpolation="BICUBIC").to_ndarray()
    with av.open(str(once := path.with_name("once.mp4")), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast", "g": "50"}, width=size[1], height=size[0])
        for number in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, number * size[0] // 90, axis=1))))
        container.mux(stream.encode())
    return _joined(once, path, frames / 25, times)


def _joined(once: Path, path: Path, seconds: float, times: int) -> Path:
    stream = None
    with av.open(str(path), "w") as container:
        for repeat in range(times):
            with av.open(str(once)) as source:
                stream = stream if repeat else container.add_stream_from_template(source.streams.video[0])
                for packet in (packet for packet in source.demux() if packet.size):
                    shift = round(repeat * seconds / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)
    return path


def _measured(folder: Path, rows: list[tuple], *commands: tuple) -> str:
    shutil.rmtree(folder / "feature_cache", ignore_errors=True)
    lines = [(*row, "train") for row in rows]
    write_table(folder / "manifest.csv", ["video", "start", "end", "score", "split"], lines)
    return "; ".join("{:.1f} s, {:.0f} MB".format(*whole_command(folder, *words)) for words in commands)
