"""`pipe show`: a picture of one cache entry. Its arrays decide what is drawn."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import FigureBase

from cache.arrays import Arrays, StoredEntry
from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.errors import count
from pipeline.extraction import find_or_make
from pipeline.people.tracks import TrackTable
from pipeline.pictures import drawing, people
from pipeline.pictures.charts import chart, check_picture_path, save
from pipeline.sampling import middles
from pipeline.video.reading import frames_at

log = logging.getLogger("groupact")
SHOWN_ROWS = 6
SIDE = 560
PATH_SECONDS = 5
SHOWN_CHANNELS = 96
MOST_STEPS = 2000
WIDTH_INCHES = 13
NO_AXES = {"xticks": [], "yticks": [], "frame_on": False}


@dataclass(frozen=True)
class Strip:
    title: str
    tiles: list[np.ndarray]
    lines: int = 1


def show_entry(view: CacheView, handle: str, id: str, out: Path) -> None:
    check_picture_path(out)
    row = view.manifest.row(id)
    features, failures = find_or_make(view, handle, [row])
    if failures:
        raise InputError(failures[row.id])
    if not view.holds(features, row.id):
        raise InputError(f"{features.handle} has no entry for {row.id}. Run:\n  {view.command(features.command)}")
    times = view.read(features, row.id, ["times"])["times"]
    arrays = view.read(features, row.id, rows=np.unique(middles(len(times), SHOWN_ROWS)))
    frames = _frames(view, row, arrays["times"])
    kind = features.recipe.extractor
    if kind == "tracks":
        strips = _tracks_strips(view.entry(features, row.id), _grounds(arrays, frames), arrays["times"])
    else:
        strips = _strips(arrays, frames)
    main = next(iter(arrays))
    height, width = strips[0].tiles[0].shape[:2] if strips else (0, 1)
    tile_inches = WIDTH_INCHES / len(arrays["times"]) * height / width
    heights = [strip.lines * (min(4, strip.lines * tile_inches) + 0.55) for strip in strips]
    plain_strips = 0 if frames is None else 1
    over_time = len(strips) == plain_strips and "boxes" not in arrays  # nothing else shows what it holds
    if over_time or kind == "tracks":
        heights.append(9 if kind == "group" else 3.6)
    with chart(WIDTH_INCHES, sum(heights) + 0.4, features.name + row.id) as figure:
        shape = " x ".join(map(str, arrays[main].shape[1:]))
        figure.suptitle(f"{features.handle} of {row.id}: {count(len(times), 'row')} of {shape}", fontweight="bold")
        panels = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
        for panel, strip in zip(panels, strips, strict=False):
            _draw_strip(panel, strip, arrays["times"])
        steps = np.unique(middles(len(times), MOST_STEPS))
        if kind == "tracks":
            people.draw_places_and_delays(panels[-1], view.entry(features, row.id))
        elif kind == "group":
            people.draw_measures(panels[-1], view.read(features, row.id, rows=steps))
        elif over_time:
            _draw_over_time(panels[-1], view.read(features, row.id, [main], steps)[main], times)
        save(figure, out)


def _frames(view: CacheView, row: Row, times: np.ndarray) -> np.ndarray | None:
    try:
        return frames_at(view, row, times.mean(axis=1), SIDE) if times.any() else None
    except InputError as error:
        log.info(f"Drawing without the frames: {error}")
        return None


def _grounds(arrays: Arrays, frames: np.ndarray | None) -> np.ndarray:
    return np.full((len(arrays["times"]), SIDE * 9 // 16, SIDE, 3), 90, np.uint8) if frames is None else frames


def _tracks_strips(tracks: StoredEntry, grounds: np.ndarray, times: np.ndarray) -> list[Strip]:
    tiles = []
    for ground, seconds in zip(grounds, times[:, 0], strict=True):
        table = TrackTable.between(tracks, seconds - PATH_SECONDS, seconds + 1)
        tiles.append(people.with_tracks(ground, table, seconds, PATH_SECONDS))
    return [Strip(f"each person's number and delay, and their path over the last {PATH_SECONDS} seconds", tiles, 2)]


def _strips(arrays: Arrays, frames: np.ndarray | None) -> list[Strip]:
    grounds = _grounds(arrays, frames)
    if "boxes" in arrays:
        found = [boxes[valid] for boxes, valid in zip(arrays["boxes"], arrays["valid"], strict=True)]
        title = f"people: {', '.join(str(len(boxes)) for boxes in found)}"
        return [Strip(title, list(map(drawing.with_boxes, grounds, found)))]
    strips = [] if frames is None else [Strip("frames", list(frames))]
    if "magnitude" in arrays:
        fast = drawing.high_speed(arrays["magnitude"])
        tiles = [
            drawing.with_heat(ground, speeds, fast) for ground, speeds in zip(grounds, arrays["magnitude"], strict=True)
        ]
        strips.append(Strip(f"speed, from blue at rest to red at {fast:.1f} pixels a frame or more", tiles))
    if "vectors" in arrays:
        fast = drawing.high_speed(np.linalg.norm(arrays["vectors"].astype(np.float32), axis=1))
        coloured = [drawing.flow_colours(each, fast) for each in arrays["vectors"]]
        strips.append(Strip("direction: red is right, lime down, cyan left, violet up; white is at rest", coloured))
    cells = np.moveaxis(arrays["maps"], 1, -1) if "maps" in arrays else arrays.get("patches")
    if cells is not None and cells[0, ..., 0].size > 1:
        strengths = np.linalg.norm(cells.astype(np.float32), axis=-1)
        strips.append(Strip("strength of the response", list(map(drawing.with_heat, grounds, strengths))))
        strips.append(
            Strip("cells with like features have like colours", _principal_colours(cells, grounds.shape[1:3]))
        )
    return strips


def _principal_colours(cells: np.ndarray, size: tuple[int, ...]) -> list[np.ndarray]:
    """(rows, h, w, channels) by their three main components."""
    flat = cells.reshape(-1, cells.shape[-1]).astype(np.float32)
    flat -= flat.mean(axis=0)
    main = flat @ np.linalg.eigh(flat.T @ flat)[1][:, [-1, -2, -3] if flat.shape[1] > 2 else [-1] * 3]
    colours = (0.5 + main / (5 * main.std(axis=0) + 1e-9)).clip(0, 1).reshape(*cells.shape[:3], 3)
    return list(colours[:, middles(cells.shape[1], size[0])][:, :, middles(cells.shape[2], size[1])])


def _draw_strip(panel: FigureBase, strip: Strip, times: np.ndarray) -> None:
    panel.suptitle(strip.title, x=0.005, ha="left", fontsize=10)
    grid = panel.subplots(strip.lines, -(-len(times) // strip.lines), squeeze=False, subplot_kw=NO_AXES)
    for axes, tile, seconds in zip(grid.flat, strip.tiles, times, strict=False):
        axes.imshow(tile)
        axes.set(xlabel=f"{seconds.mean():.2f} s" if times.any() else "")


def _draw_over_time(panel: FigureBase, rows: np.ndarray, times: np.ndarray) -> None:
    """The channels that change most, in the order of their peaks."""
    rows = rows.reshape(len(rows), -1).astype(np.float32)
    liveliest = rows[:, np.argsort(-rows.std(axis=0), kind="stable")[:SHOWN_CHANNELS]]
    if len(rows) > 1:
        liveliest = (liveliest - liveliest.min(axis=0)) / (np.ptp(liveliest, axis=0) + 1e-9)
    (start, end) = (times[0, 0], times[-1, 1]) if times.any() else (0, len(times))
    axes = panel.subplots()
    ordered = liveliest[:, np.argsort(liveliest.argmax(axis=0))].T
    image = axes.imshow(ordered, aspect="auto", interpolation="nearest", extent=(start, end, len(ordered), 0))
    axes.set(
        xlabel="seconds" if times.any() else "row", ylabel=f"the {len(ordered)} channels that change most", yticks=[]
    )
    panel.colorbar(image, ax=axes, pad=0.01, label="within each channel's range" if len(rows) > 1 else "value")
