"""The main job as a user types it, with the groupact that is installed beside this Python: from videos to an overlay.

With the reference data it uses real footage and I3D's test weights. Without, it draws the videos and downloads I3D.
"""

import argparse
import csv
import functools
import importlib.metadata
import json
import math
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

VIDEOS = 12
SPLITS = ["train"] * 6 + ["val"] * 3 + ["test"] * 3
REPORTED = ("av", "h5py", "numpy", "torch", "torchvision", "transformers")


def run_in(folder: Path, device: str | None, program: str, *words: str) -> str:
    if device:
        words += ("--device", device)
    print(f"$ {program} {' '.join(words)}", flush=True)
    script = Path(sysconfig.get_path("scripts"), program)
    done = subprocess.run([script, *words], cwd=folder, capture_output=True, encoding="utf-8")
    print(done.stderr, end="", flush=True)
    assert done.returncode == 0 and "leaked" not in done.stderr
    return done.stdout


def gather_videos(folder: Path, footage: Path | None) -> list[str]:
    if footage:
        return [Path(shutil.copy(video, folder)).name for video in sorted(footage.iterdir())[: VIDEOS + 1]]
    import numpy as np

    from heads.demo.videos import Routine

    names = [f"{number}.mp4" for number in range(VIDEOS + 1)]
    for number, name in enumerate(names):
        Routine.at_random(np.random.default_rng(number)).write(folder / name, seconds=2)
    return names


def seconds_of(video: Path) -> float:
    import av

    with av.open(str(video)) as container:
        return max(frame.time for frame in container.decode(video=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--footage", type=Path, help="a folder of short videos of people")
    parser.add_argument("--i3d-weights", type=Path)
    parser.add_argument("--device")
    given = parser.parse_args()
    print(f"Python {sys.version.split()[0]};", *(f"{name} {importlib.metadata.version(name)};" for name in REPORTED))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        *listed, new = gather_videos(folder, given.footage)
        with (folder / "manifest.csv").open("w", newline="") as file:  # made-up scores: nothing is measured
            csv.writer(file).writerows([("video", "score", "split"), *zip(listed, range(VIDEOS), SPLITS, strict=True)])
        weights = ["--weights", str(given.i3d_weights.absolute())] if given.i3d_weights else []
        run = functools.partial(run_in, folder, given.device)

        run("pipe", "extract-flow", "--model", "dis", "--frames", "2")
        run("pipe", "extract-i3d", "--clips", "1", *weights)
        run("pipe", "extract-boxes", "--clips", "1", "--short-side", "320")
        summary = run("pipe", "extract-actors", "--clips", "1")
        run("pipe", "extract-group", "--every", "4")
        run("heads", "train", "goat", "--backbone", "i3d+group", "--epochs", "3", "--set", "trust=1", "--out", "run")
        (answer,) = json.loads(run("heads", "predict", "run", new, "--overlay", "scored.mp4", "--json"))

        assert f"nobody in 0 of {VIDEOS}" in summary, summary
        assert math.isfinite(answer["score"]) and (folder / "run" / "report.html").is_file()
        assert abs(seconds_of(folder / "scored.mp4") - seconds_of(folder / new)) < 0.2
    print("The main job ran.")


if __name__ == "__main__":
    main()
