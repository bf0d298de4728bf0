"""The detector's recall of the Volleyball data set's annotated players."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_iou

from cache.store import Cache
from cache.view import CacheView
from data_manifests import Manifest, Row
from data_manifests.media import frame_names
from pipeline.extraction import extract
from pipeline.extractors import Boxes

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


def found_players(
    players: dict[Path, np.ndarray], detector: Boxes, device: str | None = None, top: int = 100
) -> list[bool]:
    """Whether each player overlaps one of the `top` most confident boxes."""
    rows = []
    for number, frame in enumerate(players):
        place = frame_names(frame.parent).index(frame.name)
        rows.append(Row(number, str(frame), str(frame.parent.absolute()), start=place, end=place + 1, fps=1))
    with tempfile.TemporaryDirectory() as folder:
        view = CacheView(Manifest(Path(folder, "manifest.csv"), rows), Cache(folder))
        features = extract(view, {"boxes": detector}, device=device).stages[0].features
        found = []
        for frame, truth in players.items():
            arrays = view.read(features, str(frame))
            overlaps = box_iou(torch.from_numpy(truth), torch.from_numpy(arrays["boxes"][0, :top]))
            found += (overlaps.nan_to_num().amax(dim=1) >= MATCHING_IOU).tolist()
    return found
