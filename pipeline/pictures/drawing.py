"""Drawing on (height, width, RGB) frames. Points are x, y in 0..1, and each `with_` function returns a new frame."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

Colour = tuple[int, int, int]
YELLOW = (255, 214, 10)
GREEN = (48, 230, 120)
PINK = (255, 70, 160)
BLUE = (40, 190, 255)
BLACK = (0, 0, 0)
PALETTE = (  # Okabe and Ito's colours for colour-blind readers come first
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#e6d840", "#5d3a9b", "#8c564b", "#17becf"),
    *("#98df8a", "#ff9896", "#393b79", "#637939", "#c5b0d5", "#ffbb78", "#7b4173", "#bcbd22", "#ad494a", "#2f4f4f"),
)
GREY = "#d5d9de"
SUBPIXEL_BITS = 4
FAST_PERCENTILE = 98
SLOWEST_SCALE = 0.5  # pixels a frame; the noise of a still picture must not look like motion


def class_colours(names: Sequence[str], background: Sequence[str] = ()) -> dict[str, str]:
    actions = [name for name in names if name not in background]
    return {name: PALETTE[place % len(PALETTE)] for place, name in enumerate(actions)} | dict.fromkeys(background, GREY)


def with_boxes(frame: np.ndarray, boxes: np.ndarray, colour: Colour = YELLOW) -> np.ndarray:
    return _with_lines(frame, list(map(corners_of, boxes)), colour, 1)


def corners_of(box: np.ndarray) -> np.ndarray:
    return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)


def with_polygon(frame: np.ndarray, vertices: Sequence[Sequence[float]], colour: Colour = PINK) -> np.ndarray:
    points = np.array(vertices).reshape(-1, 2)
    return _with_dots(_with_lines(frame, [points] if len(points) else [], colour, 1.5), points, colour)


def with_graph(frame: np.ndarray, boxes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A line between two people is the thicker, the more they take from each other."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    strengths = np.triu(edges + edges.T, 1)
    frame = with_boxes(frame, boxes)
    for first, second in zip(*np.nonzero(strengths), strict=True):
        frame = _with_lines(frame, [centres[[first, second]]], BLUE, 0.5 + 2.5 * strengths[first, second])
    return _with_dots(frame, centres, BLUE)


def high_speed(speeds: np.ndarray) -> float:
    """For the top of a colour scale, from (frames, h, w). Neither a few wild cells nor a wild frame decide it."""
    by_frame = np.percentile(speeds.astype(np.float32), FAST_PERCENTILE, axis=(1, 2))
    return max(SLOWEST_SCALE, float(np.percentile(by_frame, 75, method="lower")))


def with_heat(frame: np.ndarray, heat: np.ndarray, top: float | None = None) -> np.ndarray:
    """An (h, w) map, from 0 to `top` or else over its own range. Where it is low, the frame shows through."""
    level = _spread_over(frame, heat, top)
    colours = cv2.cvtColor(cv2.applyColorMap((255 * level).astype(np.uint8), cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    cover = np.minimum(0.1 + level, 0.55)
    return cv2.blendLinear(frame, colours, 1 - cover, cover)


def with_glows(frame: np.ndarray, heats: np.ndarray) -> np.ndarray:
    """Up to three maps, in red, green and blue, over a dimmed frame."""
    glows = np.zeros(frame.shape)
    glows[..., : len(heats)] = np.stack([_spread_over(frame, heat) for heat in heats], axis=-1)
    return (0.7 * frame.mean(-1, keepdims=True) + 200 * glows).clip(0, 255).astype(np.uint8)


def flow_colours(vectors: np.ndarray, fastest: float) -> np.ndarray:
    """From (2, h, w): the hue is the direction, and white is at rest."""
    u, v = vectors.astype(np.float32)
    hsv = [np.degrees(np.arctan2(v, u)) % 360, (np.hypot(u, v) / (fastest or 1)).clip(max=1), np.ones_like(u)]
    return (255 * cv2.cvtColor(np.stack(hsv, axis=-1).astype(np.float32), cv2.COLOR_HSV2RGB)).round().astype(np.uint8)


def _spread_over(frame: np.ndarray, heat: np.ndarray, top: float | None = None) -> np.ndarray:
    large = cv2.resize(heat.astype(np.float32), (frame.shape[1], frame.shape[0]), interpolation=cv2.INTER_LINEAR)
    if top:
        return (large / top).clip(0, 1)
    return (large - large.min()) / (np.ptp(large) or 1)


def _with_lines(frame: np.ndarray, outlines: list[np.ndarray], colour: Colour, weight: float) -> np.ndarray:
    frame = frame.copy()
    draw_lines(frame, outlines, colour, weight)
    return frame


def draw_lines(
    frame: np.ndarray, outlines: list[np.ndarray], colour: Colour, weight: float, closed: bool = True
) -> None:
    points = [_in_pixels(frame, each) for each in outlines]
    thickness = math.ceil(weight * max(frame.shape) / 360)
    for shade, extra in ((BLACK, 1), (colour, 0)):  # a dark rim shows on any ground
        cv2.polylines(frame, points, closed, shade, thickness + extra, cv2.LINE_AA, SUBPIXEL_BITS)


def _with_dots(frame: np.ndarray, points: np.ndarray, colour: Colour) -> np.ndarray:
    for centre in _in_pixels(frame, points):
        cv2.circle(frame, centre, (max(frame.shape) << SUBPIXEL_BITS) // 110, colour, -1, cv2.LINE_AA, SUBPIXEL_BITS)
    return frame


def _in_pixels(frame: np.ndarray, points: np.ndarray) -> np.ndarray:
    return (points * [frame.shape[1], frame.shape[0]] * 2**SUBPIXEL_BITS).round().astype(np.int32)
