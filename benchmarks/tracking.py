"""Tracks against annotated ones, by TrackEval's metrics."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cache.features import open_view
from data_manifests.table import write_table
from pipeline.exporting import export_table
from pipeline.people.geometry import overlaps

FPS = 25


def tracking(shared: Path, folder: Path) -> Iterator[str]:
    """At the frames that the export has. Needs `pip install --no-deps trackeval`."""
    data = shared / "data" / "tracking"
    truths = {name: _street(data / f"{name}.txt") for name in ("TUD-Campus", "TUD-Stadtmitte")}
    rows = [(name, data / f"{name}.mp4", "") for name in truths]
    clip = shared / "data" / "volleyball" / "videos" / "7" / "38025"
    truths["volleyball"] = _players(data / "volleyball_7_38025.txt", int(min(clip.iterdir()).stem))
    write_table(folder / "manifest.csv", ["id", "video", "fps"], [*rows, ("volleyball", clip, FPS)])
    export_table(open_view(folder / "manifest.csv", folder / "cache"), "tracks", folder / "tracks.csv")
    with (folder / "tracks.csv").open() as file:
        lines = list(csv.reader(file))
    for name, truth in truths.items():
        found = np.array([line[1:7] for line in lines if line[0] == name], float)
        found[:, 0] = (found[:, 0] * FPS).round()
        yield "| {} | {:.1f} | {:.1f} |".format(name, *_mota_and_idf1(truth, found))


def _street(path: Path) -> np.ndarray:
    """Lines of frame, person and a box in 0..1."""
    truth = np.loadtxt(path, delimiter=",")[:, :6]
    truth[:, 0] -= 1
    truth[:, 4:] += truth[:, 2:4]
    return truth / [1, 1, 640, 480, 640, 480]


def _players(path: Path, first_frame: int) -> np.ndarray:
    lines = np.loadtxt(path, usecols=range(7))
    truth = lines[lines[:, 6] == 0][:, [5, 0, 1, 2, 3, 4]]
    truth[:, 0] -= first_frame
    return truth / [1, 1, 1280, 720, 1280, 720]


def _mota_and_idf1(truth: np.ndarray, found: np.ndarray) -> tuple[float, float]:
    from trackeval.metrics import CLEAR, Identity

    frames = [(truth[truth[:, 0] == number], found[found[:, 0] == number]) for number in np.unique(found[:, 0])]
    sequence = {
        "gt_ids": [true[:, 1].astype(int) for true, _ in frames],
        "tracker_ids": [ours[:, 1].astype(int) for _, ours in frames],
        "similarity_scores": [overlaps(true[:, 2:].clip(0, 1), ours[:, 2:]) for true, ours in frames],
        "num_gt_dets": sum(len(true) for true, _ in frames),
        "num_tracker_dets": len(found),
        "num_gt_ids": int(truth[:, 1].max()) + 1,
        "num_tracker_ids": int(found[:, 1].max()) + 1,
        "num_timesteps": len(frames),
    }
    quiet = {"PRINT_CONFIG": False}
    return 100 * CLEAR(quiet).eval_sequence(sequence)["MOTA"], 100 * Identity(quiet).eval_sequence(sequence)["IDF1"]
