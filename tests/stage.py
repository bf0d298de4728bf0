"""Videos of textured figures on a textured ground, with their boxes as an import, so that no detector is needed."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tests.support import succeed, write_manifest, write_video

WIDTH, HEIGHT, FPS = 400, 220, 25


@dataclass
class Figure:
    feet: tuple | Callable  # x and y in pixels; or a function of the seconds that gives them
    delay: float | None = 0  # of its routine; None holds still
    height: int = 60
    colour: tuple = (200, 60, 60)
    routine: int = 0
    mirrored: bool = False
    hidden: tuple = (0, 0)  # seconds between which the detector misses it

    def box(self, seconds):
        x, y = self.feet(seconds) if callable(self.feet) else self.feet
        return np.array([x - self.height / 5, y - self.height, x + self.height / 5, y])

    def picture(self, seconds):
        """Its upper and lower halves sway on their own."""
        rates, phases = np.random.default_rng(self.routine).uniform([0.4, 0], [1.3, 6], (2, 3, 2)).transpose(2, 0, 1)
        sways = [0, 0] if self.delay is None else np.sin(2 * np.pi * rates * (seconds - self.delay) + phases).sum(1)
        body = (np.array(self.colour) + texture(1, (60, 24), 90)).clip(0, 255).astype(np.uint8)
        columns = np.arange(24) + 1.5 * np.repeat(sways, 30)[:, None]
        rows = np.repeat(np.arange(60)[:, None], 24, axis=1)
        swayed = cv2.remap(body, columns.astype("f4"), rows.astype("f4"), cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        return swayed[:, ::-1] if self.mirrored else swayed


def texture(seed, size, strength):
    return cv2.GaussianBlur(np.random.default_rng(seed).normal(0, strength, size), (0, 0), 1.2)[..., None]


def still_camera(seconds):
    """Its zoom, and its pan in pixels."""
    return 1, 0


def filmed(figures, seconds=4, camera=still_camera, ground=0):
    """Each frame, and its boxes in 0..1."""
    floor = (120 + texture(10 + ground, (HEIGHT, WIDTH), 120)).clip(0, 255).astype(np.uint8).repeat(3, axis=2)
    for moment in np.arange(seconds * FPS) / FPS:
        zoom, pan = camera(moment)
        shift = (1 - zoom) * np.array([WIDTH, HEIGHT]) / 2 + [pan, 0]
        frame = cv2.warpAffine(floor, np.c_[zoom * np.eye(2), shift], (WIDTH, HEIGHT), borderMode=cv2.BORDER_WRAP)
        boxes = []
        for figure in sorted(figures, key=lambda each: each.box(moment)[3]):
            box = zoom * figure.box(moment) + np.tile(shift, 2)
            onto = np.c_[np.diag((box[2:] - box[:2]) / [24, 60]), box[:2]]
            cv2.warpAffine(figure.picture(moment), onto, (WIDTH, HEIGHT), frame, borderMode=cv2.BORDER_TRANSPARENT)
            if 0 < box[::2].mean() < WIDTH and not figure.hidden[0] <= moment < figure.hidden[1]:
                boxes.append(box / [WIDTH, HEIGHT, WIDTH, HEIGHT])
        yield frame, np.reshape(boxes, (-1, 4)).clip(0, 1)


def line(delays=(0, 0, 0, 0), y=150):
    return [Figure((200 + 60 * (place - (len(delays) - 1) / 2), y), delay) for place, delay in enumerate(delays)]


def stage(**films):
    """Writes the videos, their manifest, and imports their boxes."""
    detections = {}
    for id, film in films.items():
        frames, boxes = zip(*film, strict=True)
        write_video(Path(f"{id}.mp4"), list(frames))
        for number, own in enumerate(boxes):
            sized = np.hstack([(own[:, :2] + own[:, 2:]) / 2, own[:, 2:] - own[:, :2]])
            detections[id, f"{number:04d}"] = {"boxes": sized, "box_label": ["person"] * len(own)}
    write_manifest("manifest.csv", "video", *(f"{id}.mp4" for id in films))
    Path("boxes.pkl").write_bytes(pickle.dumps(detections))
    succeed(f"pipe import boxes boxes.pkl --fps {FPS}")
