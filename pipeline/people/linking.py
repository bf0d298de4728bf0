"""Who is who, from one key frame to the next.

A box goes to the track that both the flow and the track's own velocity lead to, and whose clothes it has. Flow is right
when people turn; velocity and clothes are right when they cross, and while one is hidden.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from pipeline.people.geometry import areas, centres, distances, heights, moved, overlaps, picture_scale, shared_areas
from pipeline.people.key_frames import KeyFrame
from pipeline.people.regions import inside

NOBODY = -1
SAME_BOX_OVERLAP = 0.6
PART_OF_ANOTHER = 0.8  # the share of a box that lies in a surer one
SURE = 0.85  # of the frame's highest confidence; a less sure box starts a track only if it stands clear
LONGEST_ABSENCE = 3.6  # seconds between two sightings
LONGEST_UNSEEN = 1.5  # seconds between two key frames' stretches, after which nobody can be known again
REACH, REACH_PER_SECOND = 0.3, 0.35  # body heights from where a person is expected
GONE = 0.15  # body heights beyond the picture's side
FLOW_SHARE = 0.6
SIZE_WEIGHT = 0.5
CLOTHES_WEIGHT = 4.0
ABSENCE_COST = 0.15
HIGHEST_COST = 1.5
SAME_CLOTHES, SAME_SIZE = 0.94, 0.15
SPRINT = 5.0  # body heights a second
FLOW_HAS_LOST = 0.8  # body heights a second between a person's travel and their flow's
TRAVEL_SHARE = 1 / 3  # in a person's activity
CAMERA_ERROR = 0.25  # of its speed; so much of a person's apparent travel may be the camera's


@dataclass
class Track:
    number: int
    box: np.ndarray  # when last seen, moved along with the camera since
    seen_at: float
    velocity: np.ndarray  # picture heights a second
    colours: np.ndarray
    flowed_to: np.ndarray | None = None  # its box in the frame that the next key frame's stretch begins with


@dataclass(frozen=True)
class Sightings:
    """One key frame's boxes."""

    seconds: float
    shot: int  # no track lasts from one shot into the next
    aspect: float
    tracks: np.ndarray  # for each box, its track's number or NOBODY
    boxes: np.ndarray
    activity: np.ndarray  # body heights a second
    scores: np.ndarray
    outside: int  # people who are not in the region


@dataclass
class Linker:
    region: list[float]
    colours: list[np.ndarray] = field(default_factory=list)  # of each track so far
    _alive: list[Track] = field(default_factory=list)
    _shot: int = 0

    def link(self, key_frames: Iterable[KeyFrame]) -> list[Sightings]:
        sightings = []
        previous = None
        for key in key_frames:
            if previous:
                self._advance(previous, key)
            sightings.append(self._assign(key))
            previous = key
        return sightings

    def _advance(self, previous: KeyFrame, key: KeyFrame) -> None:
        unseen = key.seconds[0] - previous.seconds[-1]
        if previous.cut_after or key.cut_before or unseen > LONGEST_UNSEEN:
            self._shot += 1
            self._alive = []
        move = key.camera_move(slice(key.middle)) @ previous.camera_move(slice(previous.middle, None))
        self._alive = [each for each in self._alive if key.seconds[key.middle] - each.seen_at <= LONGEST_ABSENCE]
        for track in self._alive:
            track.box = moved(track.box, move)
            if unseen > 0 or track.seen_at != previous.seconds[previous.middle]:
                track.flowed_to = None
        self._alive = [each for each in self._alive if not _has_left(each, key)]

    def _assign(self, key: KeyFrame) -> Sightings:
        is_person = _distinct(key.boxes, key.scores)
        is_inside = inside(self.region, key.boxes / picture_scale(key.aspect))
        candidates = np.flatnonzero(is_person & is_inside)
        covered = _covered(key.boxes, is_person)
        numbers = np.full(len(key.boxes), NOBODY)
        activity = _activity(key)
        for costs_of in (_costs, _costs_of_a_sprint):
            free_tracks = [track for track in self._alive if track.number not in numbers]
            free_boxes = candidates[numbers[candidates] == NOBODY]
            costs = np.array([costs_of(track, key)[free_boxes] for track in free_tracks])
            costs = costs.reshape(len(free_tracks), len(free_boxes))
            for row, column in zip(*linear_sum_assignment(costs.clip(max=HIGHEST_COST)), strict=True):
                if costs[row, column] < HIGHEST_COST:
                    person = free_boxes[column]
                    numbers[person] = free_tracks[row].number
                    activity[person] += _update(free_tracks[row], key, person, covered[person]) * TRAVEL_SHARE
        for person in candidates.tolist():
            if numbers[person] == NOBODY and (key.scores[person] >= SURE or covered[person] < 0.5):
                numbers[person] = self._start(key, person).number
        for track in self._alive:
            self.colours[track.number] = track.colours.astype(np.float16)
        seconds = float(key.seconds[key.middle])
        outside = int((is_person & ~is_inside).sum())
        boxes = key.boxes.astype(np.float32)
        return Sightings(seconds, self._shot, key.aspect, numbers, boxes, activity, key.scores, outside)

    def _start(self, key: KeyFrame, person: int) -> Track:
        box = key.boxes[person]
        seconds = key.seconds[key.middle]
        track = Track(len(self.colours), box, seconds, _flow_velocity(key, person), key.colours[person])
        track.flowed_to = key.paths[person, -1]
        self._alive.append(track)
        self.colours.append(track.colours)
        return track


def _has_left(track: Track, key: KeyFrame) -> bool:
    """By walking out of the picture. Someone whom a pan has left behind may yet be seen again."""
    expected = centres(track.box) + track.velocity * (key.seconds[key.middle] - track.seen_at)
    margin = GONE * heights(track.box)
    return bool(0 < centres(track.box)[0] < key.aspect and not -margin < expected[0] < key.aspect + margin)


def _distinct(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """False for a second box around one person, or around a part of one."""
    is_twice = overlaps(boxes, boxes) > SAME_BOX_OVERLAP
    is_part = (shared_areas(boxes, boxes) / areas(boxes)[:, None] > PART_OF_ANOTHER) & (scores < SURE)[:, None]
    kept = np.zeros(len(boxes), bool)
    for box in np.argsort(-scores, kind="stable"):
        kept[box] = not (is_twice[box] | is_part[box])[kept].any()
    return kept


def _covered(boxes: np.ndarray, is_person: np.ndarray) -> np.ndarray:
    """The largest share of each box that it has in common with another person's."""
    others = is_person & ~np.eye(len(boxes), dtype=bool)
    return (shared_areas(boxes, boxes) / areas(boxes)[:, None] * others).max(axis=1, initial=0)


def _costs(track: Track, key: KeyFrame) -> np.ndarray:
    absence = key.seconds[key.middle] - track.seen_at
    size = (heights(track.box) + heights(key.boxes)) / 2
    expected = centres(track.box) + track.velocity * absence
    miss = distances(expected[None], centres(key.boxes))[0]
    if track.flowed_to is None:
        stayed = distances(centres(track.box)[None], centres(key.boxes))[0]
        miss = np.minimum(miss, (miss + stayed) / 2)
        cost = miss / size / (REACH + REACH_PER_SECOND * absence / 2) + ABSENCE_COST * (1 + absence)
    else:
        by_flow = distances(centres(track.flowed_to)[None], centres(key.paths[:, 0]))[0]
        cost = (FLOW_SHARE * by_flow + (1 - FLOW_SHARE) * miss) / size / (REACH + REACH_PER_SECOND * absence / 2)
    cost += SIZE_WEIGHT * np.abs(np.log(heights(key.boxes) / heights(track.box))) / REACH
    return cost + CLOTHES_WEIGHT * (1 - key.colours @ track.colours) + (1 - key.scores) / 2


def _costs_of_a_sprint(track: Track, key: KeyFrame) -> np.ndarray:
    """For those who are left over. Flow loses someone small and fast, who is then known by size and clothes alone."""
    absence = key.seconds[key.middle] - track.seen_at
    expected = centres(track.box) + track.velocity * absence
    miss = distances(expected[None], centres(key.boxes))[0] / heights(track.box)
    growth = np.abs(np.log(heights(key.boxes) / heights(track.box)))
    is_same = (key.colours @ track.colours > SAME_CLOTHES) & (growth < SAME_SIZE) & (key.scores >= SURE)
    return np.where(is_same & (track.flowed_to is not None), miss / (SPRINT * absence) * HIGHEST_COST, np.inf)


def _update(track: Track, key: KeyFrame, person: int, covered: float) -> float:
    """What is measured of a person counts the less, the more another is in the way.

    Returns any speed that the flow has missed, in body heights a second.
    """
    seconds = key.seconds[key.middle]
    box = key.boxes[person]
    clear = (1 - covered) ** 2
    travelled = (centres(box) - centres(track.box)) / max(seconds - track.seen_at, 1e-3)
    steady = (track.velocity + travelled) / 2
    by_flow = _flow_velocity(key, person)
    missed = float((np.linalg.norm(travelled) - np.linalg.norm(by_flow)) / heights(box))
    is_lost = missed > FLOW_HAS_LOST and covered < 0.5
    track.velocity = travelled if is_lost else steady + 0.7 * clear * (by_flow - steady)
    colours = track.colours + 0.4 * clear * (key.colours[person] - track.colours)
    track.colours = colours / np.linalg.norm(colours)
    track.box = box
    track.seen_at = seconds
    track.flowed_to = key.paths[person, -1]
    return missed if is_lost else 0


def _flow_velocity(key: KeyFrame, person: int) -> np.ndarray:
    if len(key.times) < 2:
        return np.zeros(2)
    return key.velocities[person].mean(axis=0) * heights(key.boxes[person])


def _activity(key: KeyFrame) -> np.ndarray:
    """How fast the parts of each body move against each other, and some of how fast it travels."""
    if len(key.times) < 2 or not len(key.boxes):
        return np.zeros(len(key.boxes), np.float32)
    cells = key.motion.reshape(*key.motion.shape[:2], -1, 2)
    limbs = np.linalg.norm(cells - np.median(cells, axis=2, keepdims=True), axis=-1).mean(axis=(1, 2))
    places = centres(key.boxes)
    panned = np.linalg.norm(moved(places, key.camera_move(slice(None))) - places, axis=-1)
    camera_speed = panned / np.ptp(key.seconds) / heights(key.boxes)
    travel = np.linalg.norm(key.velocities, axis=-1).mean(axis=1) - CAMERA_ERROR * camera_speed
    return (limbs + travel.clip(min=0) * TRAVEL_SHARE).astype(np.float32)
