"""python -m benchmarks [NAME ...], from the repository's root, on an otherwise idle machine."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import commands, coverage, detection, extraction, faults, labels, scale, steps

SHARED = Path(__file__).resolve().parents[2] / "shared"
BENCHMARKS = {
    "i3d": extraction.i3d,
    "swin": extraction.swin,
    "flownet2": extraction.flownet2,
    "maps": extraction.maps,
    "boxes": extraction.boxes,
    "memory": extraction.memory,
    "recall": detection.recall,
    "epoch": labels.epoch,
    "training-memory": labels.training_memory,
    "labels": labels.accuracy,
    "steps": steps.steps,
    "growth": steps.growth,
    "coverage": coverage.coverage,
    "prediction": commands.prediction,
    "kills": faults.kills,
    "scale": scale.scale,
    "startup": commands.startup,
    "rerun": commands.rerun,
}


def main(names: list[str]) -> None:
    if not SHARED.is_dir() or not set(names) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks need the reference data in {SHARED}. Their names: {', '.join(BENCHMARKS)}.")
    if len(names) > 1:  # a process for each, so that none inherits another's warm state
        for name in names:
            subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        for line in BENCHMARKS[names[0]](SHARED, Path(folder)):
            print(f"{names[0]:<9} {line}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(BENCHMARKS))
