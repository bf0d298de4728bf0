"""Which tracks are the group's: those of people who move and stay, and of those who hold still among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.people.geometry import centres, distances, feet, heights, shared_areas
from pipeline.people.linking import NOBODY, SAME_CLOTHES, SURE, Sightings
from pipeline.people.verdicts import Verdict

USUALLY_SURE = 0.9
STAYS, PASSES = 0.8, 0.5  # shares of the time around a track
AROUND_SECONDS = 30.0
FEWEST_WHO_STAY = 3
EDGE = 0.6  # body heights from the picture's side, within which people come and go
SMALLEST, SMALLEST_MOVING = 0.6, 0.4  # of the usual height of those who move
STILL = 0.01  # body heights a second: the flow's noise
MOVING_SHARE = 0.35  # of the activity of the livelier half
FAR_MOVING_SHARE = 0.7  # a small box's flow is noisier
BENEFIT_OF_DOUBT = 3  # a key frame in which someone belongs outweighs so many in which they do not
DEPTH = np.array([1, 3])  # the ground is seen at a slant, so a step back shows less than a step aside
NEIGHBOUR_SPACINGS, COSTUME_SPACINGS = 1.3, 2.5
USUAL_SPACING = 1.2  # body heights, if only one person moves


@dataclass(frozen=True)
class _Life:
    """A track's sightings, in order."""

    keys: np.ndarray
    boxes: np.ndarray
    activity: np.ndarray
    scores: np.ndarray


def judge_tracks(sightings: Sequence[Sightings], colours: Sequence[np.ndarray], only_players: bool) -> np.ndarray:
    """A Verdict for each track. It is the same for all of its life, so that a dancer may pause."""
    lives = _lives(sightings)
    shots = np.array([each.shot for each in sightings])
    verdicts = np.array([_by_stay(life, shots) for life in lives], int)
    if not only_players:
        return verdicts
    verdicts[_passers_by(lives, sightings, verdicts == Verdict.KEPT)] = Verdict.PASSING
    activity = np.array([np.sqrt(np.square(life.activity).mean()) for life in lives])
    sureness = np.array([life.scores.mean() for life in lives])
    votes = np.zeros((len(lives), len(Verdict)))
    for seen in sightings:
        here = [place for place, track in enumerate(seen.tracks) if track != NOBODY and verdicts[track] == Verdict.KEPT]
        if here:
            tracks = seen.tracks[here]
            clothes = np.array([colours[track] for track in tracks], np.float32)
            votes[tracks, _in_one_frame(seen.boxes[here], activity[tracks], sureness[tracks], clothes)] += 1
    votes[:, Verdict.KEPT] *= BENEFIT_OF_DOUBT
    return np.where(verdicts == Verdict.KEPT, votes.argmax(axis=1), verdicts)


def _lives(sightings: Sequence[Sightings]) -> list[_Life]:
    tracks = np.concatenate([each.tracks for each in sightings])
    keys = np.repeat(np.arange(len(sightings)), [len(each.tracks) for each in sightings])
    boxes = np.concatenate([each.boxes for each in sightings])
    activity = np.concatenate([each.activity for each in sightings])
    scores = np.concatenate([each.scores for each in sightings])
    order = np.argsort(tracks, kind="stable")
    firsts = np.searchsorted(tracks[order], np.arange(tracks.max(initial=NOBODY) + 1))
    _, *of_each = np.split(order, firsts)
    return [_Life(keys[own], boxes[own], activity[own], scores[own]) for own in of_each]


def _by_stay(life: _Life, shots: np.ndarray) -> Verdict:
    """With key frames before and after, a box that is seen once, or always doubtfully, is likelier a mistake."""
    first, stop = np.searchsorted(shots, shots[life.keys[0]] + np.array([0, 1]))
    is_seen_once = len(life.keys) == 1 and first < life.keys[0] < stop - 1
    is_doubtful = stop - first > 2 and life.scores.max() < USUALLY_SURE
    return Verdict.GLIMPSED if is_seen_once or is_doubtful else Verdict.KEPT


def _passers_by(lives: Sequence[_Life], sightings: Sequence[Sightings], are_real: np.ndarray) -> np.ndarray:
    """They come in at a side and soon leave at one, while several others stay. In a street, nobody is left out."""
    seconds = np.array([each.seconds for each in sightings])
    shots = np.array([each.shot for each in sightings])
    spans = np.array([seconds[life.keys[[0, -1]]] for life in lives]).reshape(-1, 2)
    passing = np.zeros(len(lives), bool)
    for track, life in enumerate(lives):
        ends = life.boxes[[0, -1]]
        xs = centres(ends)[:, 0]
        to_side = np.minimum(xs, sightings[life.keys[0]].aspect - xs)
        stride = np.ptp(xs) / max(1, np.ptp(life.keys))  # from one key frame to the next
        if not are_real[track] or (to_side > EDGE * heights(ends) + stride).any():
            continue
        first, stop = np.searchsorted(shots, shots[life.keys[0]] + np.array([0, 1]))
        if life.keys[0] == first or life.keys[-1] == stop - 1:
            continue
        start, end = (spans[track] + [-AROUND_SECONDS / 2, AROUND_SECONDS / 2]).clip(seconds[first], seconds[stop - 1])
        present = np.diff(spans.clip(start, end), axis=1)[:, 0] / max(end - start, 1e-3)
        passing[track] = present[track] < PASSES and (present > STAYS).sum() >= FEWEST_WHO_STAY
    return passing


def _in_one_frame(boxes: np.ndarray, activity: np.ndarray, sureness: np.ndarray, clothes: np.ndarray) -> np.ndarray:
    sizes = heights(boxes)
    weights = np.square(sizes) * np.where(sureness >= SURE, 1, 0.1)  # a few near people outweigh a far crowd
    usual_size = _quantile(sizes, 0.5, weights * (activity + STILL))
    is_large = sizes >= SMALLEST * usual_size
    lively = _quantile(activity[is_large], 0.75, weights[is_large])
    if lively < STILL:  # a pose: nothing tells the group from those who watch
        return np.where(is_large, Verdict.KEPT, Verdict.SMALL)
    moves = is_large & (activity >= MOVING_SHARE * lively)
    is_apart = ~shared_areas(boxes, boxes[is_large]).any(axis=1)  # or else it may be a part of someone
    is_further_back = is_apart & (sizes >= SMALLEST_MOVING * usual_size) & (sureness >= SURE)
    moves |= is_further_back & (activity >= FAR_MOVING_SHARE * lively)
    kept = moves | (is_large & _belong_with(moves, feet(boxes) * DEPTH / usual_size, clothes))
    return np.select([kept, is_large], [Verdict.KEPT, Verdict.WATCHING], Verdict.SMALL)


def _belong_with(moves: np.ndarray, places: np.ndarray, clothes: np.ndarray) -> np.ndarray:
    """Who stands among those who move, or beside them; or is dressed alike and near, unlike those on the bench."""
    import cv2

    apart = distances(places, places[moves])
    spacing = USUAL_SPACING
    if moves.sum() > 1:
        spacing = float(np.median(np.sort(apart[moves], axis=1)[:, 1]))
    hull = cv2.convexHull(places[moves].astype(np.float32))
    is_among = np.array([cv2.pointPolygonTest(hull, place, measureDist=False) >= 0 for place in places.tolist()])
    is_beside = apart.min(axis=1) <= NEIGHBOUR_SPACINGS * spacing
    is_dressed_alike = (clothes @ clothes[moves].T).max(axis=1) >= SAME_CLOTHES
    belong = moves | is_among | is_beside
    are_linked = (distances(places, places) <= COSTUME_SPACINGS * spacing) & is_dressed_alike[:, None]
    while (joining := ~belong & are_linked[:, belong].any(axis=1)).any():
        belong |= joining
    return belong


def _quantile(values: np.ndarray, share: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
