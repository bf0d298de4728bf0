"""From a tracklets entry to a tracks entry: link, choose, and then fill in every frame, a stretch at a time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cache.arrays import Arrays, StoredEntry
from pipeline.people.choosing import judge_tracks
from pipeline.people.following import MOTION_WIDTH
from pipeline.people.geometry import centres, heights, moved, picture_scale
from pipeline.people.key_frames import KeyFrame, key_frames
from pipeline.people.linking import FLOW_HAS_LOST, LONGEST_ABSENCE, NOBODY, Linker, Sightings
from pipeline.people.timing import WINDOW_SECONDS, delays_over_time, running_mean
from pipeline.people.verdicts import Verdict

STRETCH = 60  # key frames
MARGIN_SECONDS = LONGEST_ABSENCE + WINDOW_SECONDS  # around a stretch, so that it does not show where one ends
SMOOTHED_STEPS = 5
LONGEST_STEP = 0.26  # seconds; frames further apart miss the moves
LEAST_VISIBLE = 0.3  # of a box's width


def tracks_of(tracklets: StoredEntry, region: list[float], only_players: bool, slots: int) -> Iterator[Arrays]:
    linker = Linker(region)
    sightings = linker.link(key_frames(tracklets))
    verdicts = judge_tracks(sightings, linker.colours, only_players)
    persons = _numbered(sightings, verdicts)
    for wanted, read in _stretches(sightings):
        seen = sightings[read.start : read.stop]
        keys = list(key_frames(tracklets, read.start, read.stop))
        frames = _Frames.of(keys)
        arrays = _in_slots(_people(frames, keys, [persons[each.tracks] for each in seen]), keys[0].aspect, slots)
        counts = np.zeros((len(frames.times), len(Verdict)), np.int16)
        counts[frames.middles] = [_counted(each, verdicts, slots) for each in seen]
        counts[frames.middles, Verdict.TOO_MANY] += [key.beyond for key in keys]
        arrays |= {
            "is_key_frame": np.isin(np.arange(len(counts)), frames.middles),
            "verdicts": counts,
            "camera": frames.moves.astype(np.float32),
            "aspect": np.full(len(counts), keys[0].aspect, np.float32),
            "times": frames.times,
        }
        firsts = [*frames.firsts, len(counts)]
        steps = slice(firsts[wanted.start - read.start], firsts[wanted.stop - read.start])
        yield {name: array[steps] for name, array in arrays.items()}


def _numbered(sightings: Sequence[Sightings], verdicts: np.ndarray) -> np.ndarray:
    """For each track its person: from 1, as they appear and from left to right, or else 0. The last is for NOBODY."""
    persons = np.zeros(len(verdicts) + 1, np.int32)
    count = 0
    for seen in sightings:
        for track in seen.tracks[np.argsort(centres(seen.boxes)[:, 0], kind="stable")]:
            if track != NOBODY and verdicts[track] == Verdict.KEPT and not persons[track]:
                count += 1
                persons[track] = count
    return persons


def _counted(seen: Sightings, verdicts: np.ndarray, slots: int) -> np.ndarray:
    counts = np.bincount(verdicts[seen.tracks[seen.tracks != NOBODY]], minlength=len(Verdict))
    counts[Verdict.OUTSIDE] = seen.outside
    counts[Verdict.TOO_MANY] = max(0, counts[Verdict.KEPT] - slots)
    counts[Verdict.KEPT] -= counts[Verdict.TOO_MANY]
    return counts


def _stretches(sightings: Sequence[Sightings]) -> Iterator[tuple[range, range]]:
    """Key frames of one shot; and the same with their margins."""
    seconds = np.array([each.seconds for each in sightings])
    starts = np.flatnonzero(np.diff([each.shot for each in sightings], prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(sightings)], strict=True):
        for first in range(start, stop, STRETCH):
            wanted = range(first, min(stop, first + STRETCH))
            early, late = np.searchsorted(seconds, seconds[[first, wanted[-1]]] + [-MARGIN_SECONDS, MARGIN_SECONDS])
            yield wanted, range(max(start, min(early, first - 1)), min(stop, max(late, wanted.stop + 1)))


@dataclass(frozen=True)
class _Frames:
    """The frames around some key frames of one shot, each once."""

    times: np.ndarray  # (steps, 2)
    moves: np.ndarray  # (steps, 3, 3): the camera's, from each to the next
    views: np.ndarray  # (steps, 3, 3): from the first to each
    firsts: np.ndarray  # for each key frame, the step at which its frames begin
    middles: np.ndarray  # and its own

    @classmethod
    def of(cls, keys: Sequence[KeyFrame]) -> "_Frames":
        times = np.unique(np.concatenate([key.times for key in keys]), axis=0)
        firsts = np.searchsorted(times[:, 0], [key.seconds[0] for key in keys])
        moves = np.tile(np.eye(3), (len(times), 1, 1))
        for first, key in zip(firsts, keys, strict=True):
            moves[first : first + len(key.camera)] = key.camera
        views = [np.eye(3)]
        for move in moves[:-1]:
            views.append(move @ views[-1])
        return cls(times, moves, np.array(views), firsts, firsts + [key.middle for key in keys])


def _people(frames: _Frames, keys: Sequence[KeyFrame], persons: Sequence[np.ndarray]) -> Arrays:
    """Arrays of (steps, people, ...). `persons` has one for each box of each key frame."""
    numbers = np.setdiff1d(np.concatenate(persons), [0])
    shape = (len(frames.times), len(numbers))
    boxes = np.full((*shape, 4), np.nan)
    velocities = np.zeros((*shape, 2))
    motion = np.zeros((*shape, MOTION_WIDTH), np.float32)
    measured = np.zeros(shape, bool)
    for column, number in enumerate(numbers):
        sightings = [(place, int(box)) for place, own in enumerate(persons) for box in np.flatnonzero(own == number)]
        boxes[:, column] = _path(frames, keys, sightings)
        velocities[:, column] = _travel(frames, boxes[:, column])
        for place, box in sightings:
            steps = slice(frames.firsts[place], frames.firsts[place] + len(keys[place].camera))
            by_flow = keys[place].velocities[box]  # steadier than a detector's boxes, unless it has lost the person
            by_path = velocities[steps, column]
            is_lost = np.linalg.norm(by_flow - by_path, axis=1, keepdims=True) > FLOW_HAS_LOST
            velocities[steps, column] = np.where(is_lost, by_path, by_flow)
            motion[steps, column] = keys[place].motion[box]
            measured[steps, column] = np.diff(keys[place].seconds) <= LONGEST_STEP

    present = np.isfinite(boxes[..., 0])
    has_next = np.vstack([present[1:] & present[:-1], np.zeros((1, len(numbers)), bool)])
    halfway = (frames.times[:, 0] + np.append(frames.times[1:, 0], frames.times[-1, 1])) / 2
    delays, likenesses = delays_over_time(halfway, motion, measured)
    return {
        "boxes": boxes,
        "person": np.broadcast_to(numbers, shape),
        "velocity": running_mean(velocities, has_next, SMOOTHED_STEPS, axis=0),
        "features": motion,
        "measured": measured,
        "delay": delays,
        "likeness": likenesses,
    }


def _path(frames: _Frames, keys: Sequence[KeyFrame], sightings: Sequence[tuple[int, int]]) -> np.ndarray:
    """One person's box at each step, or NaN. It is the detector's at each sighting, and the flow's in between."""
    path = np.full((len(frames.times), 4), np.nan)
    seconds = frames.times[:, 0]
    to_first = np.linalg.inv(frames.views)
    for place, box in (sightings[0], sightings[-1]):
        path[frames.firsts[place] :][: len(keys[place].times)] = keys[place].paths[box]
    for (place, box), (next_place, next_box) in itertools.pairwise(sightings):
        key = keys[place]
        following = keys[next_place]
        steps = slice(frames.middles[place], frames.middles[next_place] + 1)
        share = np.interp(seconds[steps], seconds[steps][[0, -1]], [0, 1])[:, None]
        if next_place == place + 1 and key.seconds[-1] == following.seconds[0]:
            onward = key.paths[box, key.middle :]
            backward = following.paths[next_box, : following.middle + 1]
            flowed = np.vstack([onward, backward[1:] - backward[0] + onward[-1]])
            path[steps] = flowed + share * (backward[-1] - flowed[-1])
        else:  # hidden meanwhile: a straight line over the ground
            start = moved(key.boxes[box], to_first[steps][0])
            end = moved(following.boxes[next_box], to_first[steps][-1])
            path[steps] = moved(start + share * (end - start), frames.views[steps])
    return path


def _travel(frames: _Frames, path: np.ndarray) -> np.ndarray:
    """(steps, 2) in body heights a second, from each step to the next."""
    places = centres(path)
    steps = places[1:] - moved(places[:-1], frames.moves[:-1])
    velocities = steps / (np.diff(frames.times[:, 0]) * heights(path[:-1]))[:, None]
    return np.nan_to_num(np.vstack([velocities, np.zeros(2)]))


def _in_slots(people: Arrays, aspect: float, slots: int) -> Arrays:
    """As they are stored: at each step those who are in the picture, by their numbers. Of too many, the tallest."""
    boxes = np.nan_to_num(people["boxes"] / picture_scale(aspect))
    shown = boxes.clip(0, 1)
    sides = shown[..., 2:] - shown[..., :2]
    valid = (sides > LEAST_VISIBLE * (boxes[..., 2:] - boxes[..., :2])).all(axis=-1) & (sides > 0).all(axis=-1)
    valid &= np.argsort(np.argsort(-heights(shown) * valid, axis=1), axis=1) < slots
    stored = {
        "boxes": shown.astype(np.float32),
        "valid": valid,
        "person": people["person"].astype(np.int32),
        "velocity": people["velocity"].clip(-1000, 1000).astype(np.float16),
        "delay": np.nan_to_num(people["delay"]).astype(np.float16),
        "has_delay": np.isfinite(people["delay"]),
        "likeness": people["likeness"].astype(np.float16),
        "features": people["features"].astype(np.float16),
        "measured": people["measured"],
    }
    steps, columns = np.nonzero(valid)
    places = (valid.cumsum(axis=1) - 1)[steps, columns]
    packed = {}
    for name, array in stored.items():
        packed[name] = np.zeros((len(valid), slots, *array.shape[2:]), array.dtype)
        packed[name][steps, places] = array[steps, columns]
    return packed
