"""`--region`: the part of the picture in which people count."""

import re

import numpy as np

from data_manifests import InputError
from pipeline.people.geometry import centres

WHOLE_PICTURE = "0,0,1,1"


def parse_region(text: str | None) -> list[float]:
    """Four numbers are a rectangle's corners; six or more, a polygon's vertices."""
    try:
        numbers = [float(word) for word in re.split(r"[\s,;()\[\]]+", text or WHOLE_PICTURE) if word]
    except ValueError:
        numbers = []
    is_in_picture = all(0 <= number <= 1 for number in numbers)
    is_rectangle = len(numbers) == 4 and numbers[0] < numbers[2] and numbers[1] < numbers[3]
    is_polygon = len(numbers) >= 6 and len(numbers) % 2 == 0 and _has_area(numbers)
    if not is_in_picture or not (is_rectangle or is_polygon):
        raise InputError(
            f"region = {text}: expected x1,y1,x2,y2 in 0..1, such as 0,0.3,1,1; "
            "or the x,y of three or more vertices, such as 0.2,0.4,0.8,0.4,1,1,0,1."
        )
    return numbers


def inside(region: list[float], boxes: np.ndarray) -> np.ndarray:
    """Whether the centre of each of the (..., 4) boxes in 0..1 is."""
    points = centres(boxes)
    if len(region) == 4:
        return np.asarray(((points >= region[:2]) & (points <= region[2:])).all(axis=-1))
    import cv2

    vertices = np.array(region, np.float32).reshape(-1, 2)
    sides = [cv2.pointPolygonTest(vertices, point, measureDist=False) for point in points.reshape(-1, 2).tolist()]
    return np.reshape(sides, points.shape[:-1]) >= 0


def _has_area(numbers: list[float]) -> bool:
    vertices = np.reshape(numbers, (-1, 2))
    return bool(np.linalg.matrix_rank(vertices - vertices[0], tol=1e-6) == 2)
