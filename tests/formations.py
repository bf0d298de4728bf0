"""Generated frames of swimmers in a pool, with Labelme files for the polygon that the outer ones form."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from data_manifests.table import write_table

HEIGHT, WIDTH = 360, 640


def write_formations(folder, videos, frames, seed=0):
    """`videos` gives each split's number. Returns the manifest's path."""
    rng, rows = np.random.default_rng(seed), []
    for split, count in videos.items():
        for name in (f"{split}{number}" for number in range(count)):
            Path(folder, name).mkdir(parents=True)
            for number in range(1, frames + 1):
                pixels, vertices = _frame(rng)
                Image.fromarray(pixels).save(Path(folder, name, f"{number:03d}.jpg"))
                shapes = [{"label": "formation", "shape_type": "polygon", "points": vertices.tolist()}]
                drawn = {"shapes": shapes, "imagePath": f"{number:03d}.jpg", "imageHeight": HEIGHT, "imageWidth": WIDTH}
                Path(folder, name, f"{number:03d}.json").write_text(json.dumps(drawn))
            rows.append((name, name, split, round(rng.uniform(60, 90), 1)))
    write_table(path := Path(folder, "manifest.csv"), ["video", "polygons", "split", "score"], rows)
    return path


def _frame(rng):
    water = rng.normal([40, 130, 190], 18, (9, 16, 3)).clip(0, 255).astype(np.uint8)
    pixels = cv2.resize(water, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    corners, centre, radii = rng.integers(3, 7), rng.uniform(0.42, 0.58, 2), rng.uniform(0.22, 0.36, 2)
    angles = (np.arange(corners) + rng.uniform(-0.15, 0.15, corners) + rng.random()) * 2 * np.pi / corners
    vertices = (centre + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)) * [WIDTH, HEIGHT]
    inner = rng.dirichlet(np.full(corners, 4), 8 - corners) @ vertices
    for place in rng.random((4, 2)) * [WIDTH, HEIGHT]:  # splashes
        cv2.ellipse(pixels, place.astype(int), (12, 4), rng.uniform(0, 180), 0, 360, (235, 245, 250), -1)
    for place in np.vstack([inner, vertices]).round().astype(int):
        cv2.ellipse(pixels, place, (18, 6), rng.uniform(0, 180), 0, 360, (225, 175, 145), -1)
        cv2.circle(pixels, place, 7, rng.integers(0, 200, 3).tolist(), -1)
    return pixels, vertices
