"""One step of a tracklets entry, as the tracker works with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from cache.arrays import Arrays, StoredEntry
from pipeline.people.geometry import centres, heights, moved, picture_scale

KEY_FRAMES_READ = 64  # at once


@dataclass(frozen=True)
class KeyFrame:
    """With the frames around it, up to any cut and each only once."""

    times: np.ndarray  # (frames, 2)
    middle: int  # the key frame's place among them
    cut_before: bool
    cut_after: bool
    camera: np.ndarray  # (frames - 1, 3, 3)
    aspect: float
    beyond: int  # people who were not followed, for want of room
    paths: np.ndarray  # (people, frames, 4) in picture heights
    motion: np.ndarray  # (people, frames - 1, width)
    colours: np.ndarray  # (people, width)
    scores: np.ndarray  # as shares of the highest, since detectors differ in their scale

    @classmethod
    def of(cls, piece: Arrays, step: int) -> "KeyFrame":
        times = piece["frame_times"][step]
        reached = piece["reached"][step]
        is_new = np.diff(times[:, 0], prepend=-np.inf) > 0
        is_new[reached.argmax()] = True
        frames = np.flatnonzero(reached & is_new)
        moves = frames[1:] - 1
        valid = piece["valid"][step]
        aspect = float(piece["aspect"][step])
        scores = piece["scores"][step, valid].astype(float)
        return cls(
            times=times[frames],
            middle=int(np.searchsorted(times[frames, 0], times[len(times) // 2, 0])),
            cut_before=not reached[0],
            cut_after=not reached[-1],
            camera=piece["camera"][step, moves].astype(float),
            aspect=aspect,
            beyond=int(piece["beyond"][step]),
            paths=piece["paths"][step, valid][:, frames] * picture_scale(aspect),
            motion=piece["motion"][step, valid][:, moves].astype(np.float32),
            colours=piece["colours"][step, valid].astype(np.float32),
            scores=scores / scores.max(initial=1e-3),
        )

    @property
    def seconds(self) -> np.ndarray:
        return self.times[:, 0]

    @property
    def boxes(self) -> np.ndarray:
        return self.paths[:, self.middle]

    def camera_move(self, frames: slice) -> np.ndarray:
        return reduce(lambda so_far, move: move @ so_far, self.camera[frames], np.eye(3))

    @cached_property
    def velocities(self) -> np.ndarray:
        """(people, frames - 1, 2) in body heights a second, without the camera's part."""
        places = centres(self.paths)
        steps = places[:, 1:] - moved(places[:, :-1], self.camera)
        return steps / np.diff(self.seconds)[:, None] / heights(self.paths[:, :-1])[..., None]


def key_frames(entry: StoredEntry, first: int = 0, stop: int | None = None) -> Iterator[KeyFrame]:
    stop = len(entry.times) if stop is None else stop
    for start in range(first, stop, KEY_FRAMES_READ):
        piece = entry.read(steps=slice(start, min(stop, start + KEY_FRAMES_READ)))
        for step in range(len(piece["times"])):
            yield KeyFrame.of(piece, step)
