"""Which fingerprints are of the same footage, and how their clocks relate.

Different trials before a fixed camera have nearly the same pictures. So a copy must also have the same movement.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cache.identity.fingerprints import SIDE, Fingerprint
from pipeline.copies.neighbours import nearest_of_others

VERSION = 1  # raise it when the verdicts change, since caches remember them
PROBE_SECONDS = 0.5  # between the frames by which suspects are found
SUSPECTS_FOR_EACH = 3
SHIFTS_TRIED = 4
SURE_VOTES, MOST_DOUBTFUL_SUSPECTS = 5, 20_000  # before one camera, any two files have a frame that is alike
FEWEST_FRAMES, LEAST_OVERLAP = 4, 0.5  # in common; and as a share of the shorter file
# The next are in grey levels of 255, as the root of the mean square.
SUSPECT_DIFFERENCE = 10.0
CODING_NOISE = 3.0  # of a coarse encoding at half the size
LEAST_MOVEMENT = 1.0
MOVING_CELLS = 32  # movement is compared in the cells that have most, since people may fill little of the picture
MOST_MISMATCH = 0.4  # of the movement, as a share of it


@dataclass(frozen=True)
class Copy:
    """The moment t of the second file is the moment `scale * t + shift` of the first."""

    first: str
    second: str
    scale: float
    shift: float


def find_copies(keys: Sequence[str], read: Callable[[str], Fingerprint | None]) -> list[Copy]:
    """Enough pairs to connect all copies of each footage. Only a few fingerprints are in memory at a time."""
    copies = []
    for first, second in _suspects(keys, read):
        a = read(first)
        b = read(second)
        if a and b and (clock := _shared_clock(a, b)):
            copies.append(Copy(first, second, *clock))
    return copies


def _suspects(keys: Sequence[str], read: Callable[[str], Fingerprint | None]) -> list[tuple[str, str]]:
    """Each file with those that most often have the frame that is nearest to one of its own."""
    probes = [_probes(read(key) or Fingerprint.blank()) for key in keys]
    owners = np.repeat(np.arange(len(keys)), [len(each) for each in probes])
    if len(owners) < 2:
        return []
    points = np.concatenate(probes, dtype=np.float32)
    nearest, distances = nearest_of_others(points, owners)
    differences = distances / points.shape[1] ** 0.5
    close = np.flatnonzero(differences < SUSPECT_DIFFERENCE)
    close = close[np.argsort(differences[close], kind="stable")]
    votes: dict[int, Counter[int]] = defaultdict(Counter)  # of equals, the one with the closest frame comes first
    for owner, other in zip(owners[close].tolist(), owners[nearest[close]].tolist(), strict=True):
        votes[owner][other] += 1
    pairs: Counter[tuple[str, str]] = Counter()
    for owner, others in votes.items():
        for other, frames in others.most_common(SUSPECTS_FOR_EACH):
            pairs[keys[min(owner, other)], keys[max(owner, other)]] += frames
    ranked = enumerate(pairs.most_common())
    return sorted(pair for rank, (pair, frames) in ranked if frames >= SURE_VOTES or rank < MOST_DOUBTFUL_SUSPECTS)


def _probes(fingerprint: Fingerprint) -> np.ndarray:
    """Some of its thumbnails, at half their side."""
    chosen = np.unique(fingerprint.seconds // PROBE_SECONDS, return_index=True)[1]
    blocks = fingerprint.thumbnails[chosen].reshape(-1, SIDE // 2, 2, SIDE // 2, 2)
    return (blocks.sum(axis=(2, 4), dtype=np.uint16) // 4).astype(np.uint8).reshape(-1, SIDE * SIDE // 4)


def _shared_clock(a: Fingerprint, b: Fingerprint) -> tuple[float, float] | None:
    """The scale and shift, if they are copies. A new frame rate may have kept the times, or else the frames."""
    if np.array_equal(a.thumbnails, b.thumbnails):  # which also holds for footage in which nothing moves
        return a.duration / b.duration, 0.0
    first = a.thumbnails.astype(np.float32)
    second = b.thumbnails.astype(np.float32)
    for scale in dict.fromkeys([1.0, round(a.period / b.period, 4)]):
        for shift, ours, theirs in _alignments(a, b, scale, first, second):
            if _are_alike(first[ours], second[theirs]):
                return scale, shift
    return None


def _alignments(
    a: Fingerprint, b: Fingerprint, scale: float, first: np.ndarray, second: np.ndarray
) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """The shifts at which the pictures differ least, each with the frames of both that then coincide."""
    tick = min(a.period, b.period * scale)
    shifts = np.subtract.outer(a.seconds, b.seconds * scale)
    ticks = np.rint(shifts / tick).astype(int)
    first, second = first - 128, second - 128  # for the precision of float32
    squared = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1) - 2 * first @ second.T
    places = (ticks - ticks.min()).ravel()
    frames = np.bincount(places)
    differences = np.bincount(places, squared.ravel()) / frames.clip(min=1)

    starts = (np.arange(len(frames)) + ticks.min()) * tick
    overlaps = np.minimum(a.duration, starts + b.duration * scale) - np.maximum(0, starts)
    allowed = (frames >= FEWEST_FRAMES) & (overlaps >= LEAST_OVERLAP * min(a.duration, b.duration * scale) - tick)
    allowed &= differences < SUSPECT_DIFFERENCE**2 * first.shape[1]
    for place in np.flatnonzero(allowed)[np.argsort(differences[allowed])[:SHIFTS_TRIED]]:
        ours, theirs = np.nonzero(ticks == place + ticks.min())
        yield float(shifts[ours, theirs].mean()), ours, theirs


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Both are (frames, cells), frame for frame."""
    moves = _movement(first)
    other_moves = _movement(second)
    liveliest = np.argsort(-(np.square(moves) + np.square(other_moves)).sum(axis=0))[:MOVING_CELLS]
    movement = min(_size(moves[:, liveliest]), _size(other_moves[:, liveliest]))
    mismatch = _size((moves - other_moves)[:, liveliest])
    still_difference = _size((first - second).mean(axis=0))
    return movement > LEAST_MOVEMENT and mismatch < MOST_MISMATCH * movement and still_difference < CODING_NOISE


def _movement(thumbnails: np.ndarray) -> np.ndarray:
    """What is left without each cell's mean, and without changes of light over the whole picture."""
    changes = thumbnails - thumbnails.mean(axis=0)
    return changes - changes.mean(axis=1, keepdims=True)


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))
