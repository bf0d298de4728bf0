"""The detector's recall of the Volleyball data set's annotated players."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_iou

from cache.store import Cache
from cache.view import CacheView
from data_manifests import Manifest, Row
from data_manifests.media.frame_folders import frame_names
from pipeline.extraction import extract
from pipeline.extractors import Actors, Boxes

MATCHING_IOU = 0.5


def annotated_players(root: Path) -> dict[Path, np.ndarray]:
    """For each annotated frame that is present, its players' boxes as x1, y1, x2, y2 in 0..1."""
    players = {}
    for annotations in sorted(root.glob("videos/*/annotations.txt")):
        for name, _, *fields in map(str.split, annotations.read_text().splitlines()):
            frame = annotations.parent / Path(name).stem / name
            if frame.exists():
                boxes = np.array(fields).reshape(-1, 5)[:, :4].astype(float)  # x, y, width, height
                boxes[:, 2:] += boxes[:, :2]
                with Image.open(frame) as image:
                    players[frame] = boxes / np.tile(image.size, 2)
    return players


def detect(frames: list[Path], detector: Boxes, device: str | None = None) -> list[np.ndarray]:
    """Each frame's boxes, most confident first."""
    rows = []
    for number, frame in enumerate(frames):
        place = frame_names(frame.parent).index(frame.name)
        rows.append(Row(number, str(frame), str(frame.parent.absolute()), start=place, end=place + 1, fps=1))
    with tempfile.TemporaryDirectory() as folder:
        view = CacheView(Manifest(Path(folder, "manifest.csv"), rows), Cache(folder))
        features = extract(view, {"boxes": detector}, device=device).stages[0].features
        entries = [view.read(features, row.id) for row in rows]
    return [entry["boxes"][entry["valid"]] for entry in entries]


def kept_players(frames: list[Path]) -> list[np.ndarray]:
    """The actors' boxes at the defaults, from each frame's whole clip. Its one key frame is the annotated one."""
    rows = [Row(number, str(frame), str(frame.parent.absolute()), fps=25) for number, frame in enumerate(frames)]
    with tempfile.TemporaryDirectory() as folder:
        view = CacheView(Manifest(Path(folder, "manifest.csv"), rows), Cache(folder))
        extract(view, {"actors": Actors()})
        entries = [view.read(view.require("actors"), row.id) for row in rows]
    return [entry["boxes"][entry["valid"]] for entry in entries]


def best_overlaps(wanted: list[np.ndarray], found: list[np.ndarray]) -> np.ndarray:
    """For each wanted box of each frame, its highest intersection over union with a found one."""
    pairs = zip(map(torch.from_numpy, wanted), map(torch.from_numpy, found), strict=True)
    return np.concatenate([box_iou(a, b).numpy().max(axis=1, initial=0) for a, b in pairs])


def recall(shared: Path, folder: Path) -> Iterator[str]:
    players = annotated_players(shared / "data" / "volleyball")
    truth = list(players.values())
    fast, exact = (detect(list(players), Boxes(precision=each)) for each in ("fast", "exact"))
    for what, found in [("all boxes", fast), ("the 8 most confident", [boxes[:8] for boxes in fast])]:
        hits = best_overlaps(truth, found) >= MATCHING_IOU
        yield f"{what}: {hits.sum()} of {len(hits)} players ({hits.mean():.0%}) in {len(players)} frames"
    kept = kept_players(list(players))
    found, right = (best_overlaps(*pair) >= MATCHING_IOU for pair in ((truth, kept), (kept, truth)))
    yield f"actors: {found.sum()} of {len(found)} players; {right.sum()} of the {len(right)} who are kept are players"
    yield f"boxes for each frame: {np.mean([len(boxes) for boxes in fast]):.1f}"
    yield f"mean overlap of exact's boxes with fast's: {best_overlaps(exact, fast).mean():.3f}"
