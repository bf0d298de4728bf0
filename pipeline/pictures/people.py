"""Tracks on a frame, and the pictures of a tracks entry and a group entry."""

import cv2
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import FigureBase

from cache.arrays import Arrays, StoredEntry
from pipeline.people.findings import OUT_OF_TIME
from pipeline.people.geometry import feet, moved, picture_scale
from pipeline.people.measure_names import MEASURES
from pipeline.people.tracks import TrackTable
from pipeline.pictures import drawing
from pipeline.pictures.charts import FAINT
from pipeline.sampling import middles

TRAIL_SECONDS = 2.0
LONGEST_GLIDE = 0.3  # seconds between two steps; across more, nobody was followed
MOST_STEPS = 2000  # on a chart
MOST_CURVES = 12
COLUMNS = 4


def colour_of(person: int) -> str:
    return drawing.PALETTE[(person - 1) % len(drawing.PALETTE)]


def with_tracks(frame: np.ndarray, table: TrackTable, seconds: float, trail: float = TRAIL_SECONDS) -> np.ndarray:
    """Each person's box, number and delay, and where their feet have been for `trail` seconds."""
    step = max(0, int(np.searchsorted(table.seconds, seconds + 1e-6)) - 1)
    following = min(step + 1, len(table.seconds) - 1)
    if abs(seconds - table.seconds[step]) > LONGEST_GLIDE:
        return frame
    share = np.interp(seconds, table.seconds[[step, following]], [0, 1])
    trails = _trails(table, step, trail)
    frame = frame.copy()
    tags = []
    for column in np.flatnonzero(table["valid"][step]).tolist():
        box = table["boxes"][step, column]
        if table["valid"][following, column]:
            box = box + share * (table["boxes"][following, column] - box)
        red, green, blue = (round(255 * each) for each in to_rgb(colour_of(table.persons[column])))
        colour = (red, green, blue)
        path = trails[:, column]
        drawing.draw_lines(frame, [path[np.isfinite(path[:, 0])]], colour, 1, closed=False)
        drawing.draw_lines(frame, [drawing.corners_of(box)], colour, 1)
        tags.append((box, _tag(table, step, column), colour))
    for box, text, colour in tags:
        _draw_tag(frame, box, text, colour)
    return frame


def _tag(table: TrackTable, step: int, column: int) -> str:
    delay = table["delay"][step, column]
    if abs(delay) < OUT_OF_TIME:
        return str(table.persons[column])
    return f"{table.persons[column]}: {abs(delay):.2f} s {'late' if delay > 0 else 'early'}"


def _trails(table: TrackTable, step: int, seconds: float) -> np.ndarray:
    """(steps, people, 2) in 0..1 of this step's picture, so that a trail stays on the ground as the camera moves."""
    scale = picture_scale(table["aspect"][step])
    to_now = np.eye(3)
    trails = []
    for earlier in range(step, int(np.searchsorted(table.seconds, table.seconds[step] - seconds)) - 1, -1):
        if earlier < step:
            to_now = to_now @ table["camera"][earlier]
        places = moved(feet(table["boxes"][earlier] * scale), to_now) / scale[:2]
        trails.append(np.where(table["valid"][earlier, :, None], places, np.nan))
    return np.array(trails)


def _draw_tag(frame: np.ndarray, box: np.ndarray, text: str, colour: drawing.Colour) -> None:
    height, width = frame.shape[:2]
    size = max(0.4, max(height, width) / 2200)
    (across, up), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)
    left = int(np.clip((box[0] + box[2]) / 2 * width - across / 2, 2, max(2, width - across - 2)))
    base = int(max(box[1] * height - 4, up + 2))
    cv2.rectangle(frame, (left - 2, base - up - 2), (left + across + 2, base + 3), colour, -1)
    ink = drawing.BLACK if np.dot(colour, [0.3, 0.6, 0.1]) > 135 else (255, 255, 255)
    cv2.putText(frame, text, (left, base), cv2.FONT_HERSHEY_SIMPLEX, size, ink, 1, cv2.LINE_AA)


def draw_places_and_delays(panel: FigureBase, tracks: StoredEntry) -> None:
    """Of the people who are seen longest."""
    names = ["valid", "person", "boxes", "delay", "has_delay", "times"]
    stored = tracks.read(names, np.unique(middles(len(tracks.times), MOST_STEPS)))
    persons, steps_seen = np.unique(stored["person"][stored["valid"]], return_counts=True)
    places, delays = panel.subplots(1, 2, sharex=True)
    for person in np.sort(persons[np.argsort(-steps_seen, kind="stable")[:MOST_CURVES]]):
        own = stored["person"] == person
        across = np.where(own.any(axis=1), (feet(stored["boxes"])[..., 0] * own).sum(axis=1), np.nan)
        behind = np.where((own & stored["has_delay"]).any(axis=1), (stored["delay"] * own).sum(axis=1), np.nan)
        places.plot(stored["times"][:, 0], across, color=colour_of(person), label=person)
        delays.plot(stored["times"][:, 0], behind, color=colour_of(person))
    places.set(xlabel="seconds", ylabel="place, from left to right", ylim=(0, 1))
    delays.set(xlabel="seconds", ylabel="seconds late")
    delays.axhline(0, color=FAINT, linewidth=1, zorder=0)
    if not stored["has_delay"].any():
        delays.text(0.5, 0.75, "no delays: people do not move alike", ha="center", transform=delays.transAxes)
    if len(persons):
        panel.legend(title="person", loc="outside right center", fontsize=8)


def draw_measures(panel: FigureBase, group: Arrays) -> None:
    grid = panel.subplots(-(-len(MEASURES) // COLUMNS), COLUMNS, sharex=True)
    for axes, name, values in zip(grid.flat, MEASURES, group["features"].T, strict=False):
        axes.plot(group["times"].mean(axis=1), values, color=drawing.PALETTE[0], marker="." if len(values) < 20 else "")
        axes.set_title(name, fontsize=10, loc="left")
        axes.set_ylim(min(0, 1.1 * values.min()), max(0.1, 1.1 * values.max()))
    for axes in grid[-1]:
        axes.set_xlabel("seconds")
