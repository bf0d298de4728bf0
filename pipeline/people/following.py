"""Carrying a key frame's boxes to the frames around it with optical flow, so that the detector can run rarely."""

import itertools

import cv2
import numpy as np

from cache.arrays import Arrays
from pipeline.people.geometry import centres, heights, moved

GRID = (4, 3)  # rows and columns of a box, in each of which its motion is averaged
MOTION_WIDTH = 2 * GRID[0] * GRID[1]
TRUNK = np.array([0.3, 0.15, 0.7, 0.6])  # the part of a box that is surely the person, and does not swing
CLOTHES = np.array([[0.25, 0.15, 0.75, 0.5], [0.25, 0.5, 0.75, 0.85]])  # above and below the waist
COLOUR_LEVELS = 4  # of red, green and blue
COLOURS_WIDTH = len(CLOTHES) * COLOUR_LEVELS**3
CAMERA_POINTS, FEWEST_CAMERA_POINTS = 200, 12
LEAST_CORNER = 2e-4  # OpenCV's smaller eigenvalue; flatter ground has no flow of its own
CUT_BELOW = 0.7  # the correlation of a frame with its neighbour, once the flow between them is undone
DOUBTFUL_BELOW = 0.88  # then it is a cut if the same within the median box is below CUT_BELOW
FLAT = 3.0  # grey levels of spread


def follow(frames: np.ndarray, seconds: np.ndarray, boxes: np.ndarray) -> Arrays:
    """(frames, height, width, RGB) with the key frame in the middle, their times, and its (people, 4) boxes in pixels.

    `paths` (people, frames, 4) are in pixels. `motion` (people, frames - 1, MOTION_WIDTH) is in body heights a second,
    without the camera's. `camera` (frames - 1, 3, 3) has its moves. Frames beyond a cut are not `reached`.
    """
    middle = len(frames) // 2
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    paths = np.repeat(boxes[:, None], len(frames), axis=1)
    motion = np.zeros((len(boxes), len(frames) - 1, MOTION_WIDTH))
    camera = np.tile(np.eye(3), (len(frames) - 1, 1, 1))
    reached = np.arange(len(frames)) == middle
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)  # holds state, so never shared
    for outward in (range(middle, len(frames)), range(middle, -1, -1)):
        for near, far in itertools.pairwise(outward):
            here = paths[:, near]
            paths[:, far] = here
            if elapsed := seconds[far] - seconds[near]:  # a slow video repeats frames
                flow = estimator.calc(greys[near], greys[far], None)  # type: ignore[call-overload]
                if _is_cut(greys[near], greys[far], flow, here):
                    break
                move = _camera_move(greys[near], flow, here)
                step = min(near, far)
                camera[step] = move if far > near else np.linalg.inv(move)
                for person, box in enumerate(here):
                    paths[person, far] = _carried(box, flow, move)
                    motion[person, step] = _motion(box, flow, move) / elapsed
            reached[far] = True
    return {"paths": paths, "motion": motion, "camera": camera, "reached": reached}


def colours(frame: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Roots of the histograms of a person's clothes. The product of two is 1 if they are the same, and 0 at worst."""
    histograms = []
    for part in CLOTHES:
        pixels = np.ascontiguousarray(frame[_window(_part_of(box, part), frame)])
        counts = cv2.calcHist([pixels], [0, 1, 2], None, [4 * COLOUR_LEVELS] * 3, [0, 256] * 3)
        soft = np.einsum("rgb,ri,gj,bk->ijk", counts, *[_SOFT_BINS] * 3, optimize=_IN_TURN)
        histograms.append(soft.ravel() / soft.sum())
    return np.sqrt(np.concatenate(histograms) / len(CLOTHES))


def _soft_bins() -> np.ndarray:
    """A fine level is shared by the two coarse ones beside it, so that a little more light changes little."""
    levels = np.linspace(0, COLOUR_LEVELS - 1, 4 * COLOUR_LEVELS)
    return (1 - np.abs(levels[:, None] - np.arange(COLOUR_LEVELS))).clip(min=0)


_SOFT_BINS = _soft_bins()
_IN_TURN = ["einsum_path", (0, 1), (0, 2), (0, 1)]


def _carried(box: np.ndarray, flow: np.ndarray, move: np.ndarray) -> np.ndarray:
    """It goes where its trunk goes, and grows as the camera zooms."""
    shift = np.median(flow[_window(_part_of(box, TRUNK), flow)].reshape(-1, 2), axis=0)
    zoomed = moved(box, move)
    return zoomed + np.tile(centres(box) + shift - centres(zoomed), 2)


def _motion(box: np.ndarray, flow: np.ndarray, move: np.ndarray) -> np.ndarray:
    rows, columns = _window(box, flow)
    cells = cv2.resize(flow[rows, columns], GRID[::-1], interpolation=cv2.INTER_AREA)
    xs = np.linspace(columns.start, columns.stop, 2 * GRID[1] + 1)[1::2]
    ys = np.linspace(rows.start, rows.stop, 2 * GRID[0] + 1)[1::2]
    places = np.stack(np.meshgrid(xs, ys), axis=-1)
    return (cells - (moved(places, move) - places)).ravel() / heights(box)


def _camera_move(grey: np.ndarray, flow: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The shift and zoom that most corners outside the people follow. With no such corners, the camera is still."""
    small = cv2.pyrDown(grey)
    strength = cv2.cornerMinEigenVal(small, 3)
    for box in boxes:
        strength[_window(_part_of(box, np.array([-0.2, -0.1, 1.2, 1.1])) / 2, small)] = 0
    is_corner = (strength >= cv2.dilate(strength, np.ones((7, 7)))) & (strength > LEAST_CORNER)
    points = 2 * np.argwhere(is_corner)[:, ::-1]
    points = points[:: 1 + len(points) // CAMERA_POINTS]
    move = np.eye(3)
    if len(points) < FEWEST_CAMERA_POINTS:
        return move
    starts = points.astype(np.float32)
    ends = starts + flow[points[:, 1], points[:, 0]]
    fitted, _ = cv2.estimateAffinePartial2D(starts, ends, method=cv2.LMEDS)
    if fitted is not None and 0.5 < fitted[0, 0] < 2:
        move[[0, 1], [0, 1]] = fitted[0, 0]  # without the roll, so that boxes stay upright
        middle = starts.mean(axis=0)
        move[:2, 2] = fitted @ [*middle, 1] - fitted[0, 0] * middle
    return move


def _is_cut(first: np.ndarray, second: np.ndarray, flow: np.ndarray, boxes: np.ndarray) -> bool:
    """Flow does not explain the picture; or not its people, as when one fixed camera's takes are joined."""
    places = np.stack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in first.shape[::-1])), axis=-1)
    undone = cv2.remap(second, places + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    whole = _likeness(first, undone)
    if whole < CUT_BELOW or whole >= DOUBTFUL_BELOW or not len(boxes):
        return whole < CUT_BELOW
    people = [_likeness(first[window], undone[window]) for window in (_window(box, first) for box in boxes)]
    return bool(np.median(people) < CUT_BELOW)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Their correlation, but 1 for two flat pictures."""
    a = first.astype(np.float32).ravel()
    b = second.astype(np.float32).ravel()
    a -= a.mean()
    b -= b.mean()
    floor = FLAT**2 * len(a)
    return float(((a * b).sum() + floor) / np.sqrt(((a * a).sum() + floor) * ((b * b).sum() + floor)))


def _part_of(box: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.tile(box[:2], 2) + shares * np.tile(box[2:] - box[:2], 2)


def _window(box: np.ndarray, picture: np.ndarray) -> tuple[slice, slice]:
    """At least one pixel, also of a box that has left the picture."""
    height, width = picture.shape[:2]
    left, top, right, bottom = (round(edge) for edge in box.tolist())
    left = min(max(left, 0), width - 1)
    top = min(max(top, 0), height - 1)
    return slice(top, min(max(bottom, top + 1), height)), slice(left, min(max(right, left + 1), width))
