"""A small data set of real video files with a score, a label and segments, and an extractor that is quick on it."""

from pathlib import Path

import numpy as np

from data_manifests.table import write_table
from tests.support import write_video

EXAMPLES = Path(__file__).parents[1] / "examples"
GRID = f"--plugin {EXAMPLES / 'own_extractor.py'}"
LABELS = ("<script>alert(1)</script>", "=1+1", "Müller & $x$")
SPLITS = ["train"] * 15 + ["val"] * 3 + ["test"] * 9
FRAMES, FPS = 50, 25


def scene(colour, level, rng, frames=FRAMES):
    """One channel is brighter, which gives the label. From the middle on all is brighter, by the score."""
    pixels = rng.normal(60, 6, (frames, 6, 8, 3)) + 70 * np.eye(3)[colour]
    pixels[frames // 2 :] += 30 + level
    return list(pixels.clip(0, 255).astype(np.uint8).repeat(8, axis=1).repeat(8, axis=2))


def write_scenes(folder):
    rng, rows = np.random.default_rng(0), []
    write_table(Path(folder, "halves.csv"), ["start", "end", "label"], [(0, 1, LABELS[0]), (1, 2, LABELS[1])])
    for number, split in enumerate(SPLITS):
        score = round(rng.uniform(0, 60), 1)
        write_video(Path(folder, f"videos/{number}.mp4"), scene(number % 3, score, rng))
        rows.append((f"videos/{number}.mp4", score - 30, LABELS[number % 3], "halves.csv", split, f"g{number // 3}"))
    write_table(Path(folder, "manifest.csv"), ["video", "score", "label", "segments", "split", "group"], rows)
