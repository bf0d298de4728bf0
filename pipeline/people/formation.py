"""The shape in which people stand, from the places of their feet in the picture, in body heights."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from pipeline.people.geometry import distances, feet, heights

TOUCHING, LEVEL = 0.15, 0.2  # body heights between two boxes; and between their tops
EMBRACE = 0.45  # body heights
MOST_IN_A_HOLD = 3
PARTLY_SEEN = 0.7  # of the height of the person before them
FEWEST_FOR_A_FIGURE = {"wedge": 5, "ring": 5, "grid": 6}  # almost any fewer points would fit one
LUCK = 2  # a crooked line of a few people fits some wedge or ring, so those fits count for less
HIGHEST_ERROR = 1.0


def places_of(boxes: np.ndarray) -> np.ndarray:
    """(places, 2) around their mean, in an order of their own. People who hold each other share one place."""
    boxes = boxes / np.quantile(heights(boxes), 0.75)
    is_behind = (heights(boxes)[:, None] < PARTLY_SEEN * heights(boxes)) & (boxes[:, None, 3] < boxes[:, 3] - LEVEL)
    boxes = boxes[~(is_behind & _are_touching(boxes)).any(axis=1)]  # a part of someone, whose place is not known
    tops = boxes[:, None, 1] - boxes[:, 1]
    is_within = (tops >= 0) & (boxes[:, None, 3] <= boxes[:, 3])
    are_close = np.abs(feet(boxes)[:, None, 0] - feet(boxes)[:, 0]) < EMBRACE  # outstretched arms touch from afar
    are_holding = _are_touching(boxes) & are_close & ((np.abs(tops) < LEVEL) | is_within)
    if are_holding.sum() > len(boxes):
        count, holds = connected_components(are_holding, directed=False)
        if count >= 3 and np.bincount(holds).max() <= MOST_IN_A_HOLD:  # or else it is a row, shoulder to shoulder
            held = [boxes[holds == hold] for hold in range(count)]
            boxes = np.array([[*each[:, :2].min(axis=0), *each[:, 2:].max(axis=0)] for each in held])
    places = feet(boxes)
    return places[np.lexsort(places.T[::-1])] - places.mean(axis=0)


def _are_touching(boxes: np.ndarray) -> np.ndarray:
    gaps = np.maximum(boxes[:, None, :2] - boxes[:, 2:], boxes[:, :2] - boxes[:, None, 2:])
    return np.asarray((gaps < TOUCHING).all(axis=-1))


def shape_measures(places: np.ndarray) -> dict[str, float]:
    """Those that so many places define."""
    if len(places) < 2:
        return {}
    variances, axes = np.linalg.eigh(places.T @ places / len(places))
    across, along = np.sqrt(variances.clip(min=1e-12))
    gaps = _gaps(places)
    measures = {
        "spread": np.hypot(along, across),
        "depth": places[:, 1].std(),
        "spacing": gaps.mean(),
        "closest": gaps.min(),
        "tilt": abs(axes[1, 1]) * (1 - across / along),
    }
    if len(places) < 3:
        return measures
    in_line = places[np.argsort(places @ axes[:, 1], kind="stable")]
    off_line = _error(in_line, np.arange(len(places))[:, None])
    off_others = []
    for ordered, figure in _other_figures(places, axes, variances):
        spare_points = len(places) - figure.shape[1] - 1
        off_others.append(_error(ordered, figure) * (1 + LUCK / spare_points))
    return measures | {
        "uneven_spacing": gaps.std() / max(gaps.mean(), 1e-6),
        "roundness": across / along,
        "asymmetry": min(_asymmetry(places, normal) for normal in (np.array([1.0, 0]), axes[:, 1])),
        "off_line": off_line,
        "off_formation": min([off_line, *off_others]),
    }


def _gaps(places: np.ndarray) -> np.ndarray:
    """The links of the shortest tree that joins all places (Prim's method)."""
    apart = distances(places, places)
    to_tree = apart[0].copy()
    is_joined = np.arange(len(places)) == 0
    gaps = []
    while not is_joined.all():
        nearest = np.where(is_joined, np.inf, to_tree).argmin()
        gaps.append(to_tree[nearest])
        is_joined[nearest] = True
        to_tree = np.minimum(to_tree, apart[nearest])
    return np.array(gaps)


def _asymmetry(places: np.ndarray, normal: np.ndarray) -> float:
    """How far people would have to move for the group to be its own mirror image."""
    squares = np.square(distances(places, places - 2 * np.outer(places @ normal, normal)))
    return min(HIGHEST_ERROR, float(np.sqrt(squares[linear_sum_assignment(squares)].mean())) / 2)


def _other_figures(
    places: np.ndarray, axes: np.ndarray, variances: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places in the order of a figure's points, and those points."""
    count = len(places)
    order = np.arange(count)
    if count >= FEWEST_FOR_A_FIGURE["wedge"]:
        for direction in (np.array([1.0, 0]), *axes.T):
            yield places[np.argsort(places @ direction)], np.column_stack([order, np.abs(order - order.mean())])
    if count == 4 and variances[0] > 0.04 * variances[1]:  # a square or a diamond, and not just a crooked line
        yield _around(places, axes, variances), _ring(count)
    if count >= FEWEST_FOR_A_FIGURE["ring"]:
        yield _around(places, axes, variances), _ring(count)
    if count >= FEWEST_FOR_A_FIGURE["grid"]:
        for rows in (each for each in range(2, count // 2 + 1) if count % each == 0):
            by_row = places[np.argsort(places[:, 1])].reshape(rows, -1, 2)
            ordered = np.take_along_axis(by_row, by_row[..., :1].argsort(axis=1), axis=1).reshape(count, 2)
            row, column = np.divmod(order, count // rows)
            yield ordered, np.column_stack([row, column, row * column, row % 2])  # rows narrow, and may be staggered


def _around(places: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    rounded = places @ axes / np.sqrt(variances.clip(min=1e-12))
    return places[np.argsort(np.arctan2(*rounded.T))]


def _ring(count: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _error(places: np.ndarray, figure: np.ndarray) -> float:
    """The typical distance from the figure, once it is turned, stretched and slanted to fit, as a camera might."""
    terms = np.column_stack([np.ones(len(places)), figure])
    weights, _, rank, _ = np.linalg.lstsq(terms, places)
    return min(HIGHEST_ERROR, float(np.sqrt(np.square(places - terms @ weights).sum() / (len(places) - rank))))
