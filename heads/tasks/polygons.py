"""Which polygon does the group form? Precision and recall of its vertices, and its overlap, in percent."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np

from cache.arrays import Arrays
from data_manifests import InputError, Manifest, Row
from data_manifests.media.finding import VIDEO_SUFFIXES
from data_manifests.polygons import Formation, read_formations
from heads.data.examples import Example
from heads.data.loading import LoadedRow
from heads.data.used_rows import UsedRow
from heads.results.intervals import Metric, Metrics, Resampling, ratio
from heads.results.outcomes import Answer, Outcome
from heads.tasks import Predictions, Task
from pipeline.extractors.patches import GRID, Patches

THRESHOLD = 0.5
MATCHING_PATCHES = 1.0  # how near a found vertex must be to a true one
HITS, SAID, TRUE, OVERLAP, POLYGONS = range(5)  # places in a video's statistics


class PolygonsTask(Task):
    """An example is one annotated frame."""

    column = "polygons"
    baseline = "per-patch"
    metrics: ClassVar = {
        "vertex_precision": Metric("vertex precision", 1, ratio(HITS, SAID), "percent", "Found corners that are real."),
        "vertex_recall": Metric("vertex recall", 1, ratio(HITS, TRUE), "percent", "Real corners that are found."),
        "polygon_iou": Metric("polygon IoU", 1, ratio(OVERLAP, POLYGONS), "percent", "How well the shapes overlap."),
    }
    main_metric = "polygon_iou"
    prediction_columns = ("time", "truth", "prediction")

    def __init__(self, train: Sequence[UsedRow], settings: object) -> None:
        if not any(row.target for row in train):
            raise InputError("The train split's Labelme files hold no polygon, so there is nothing to learn.")

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> list[Formation]:
        return read_formations(manifest.file(str(row.polygons)))

    @classmethod
    def remembered(cls, truth: list[Formation]) -> int:
        return sum(len(formation.vertices) for formation in truth)

    def examples(self, plain: Example, loaded: LoadedRow) -> list[Example]:
        held = loaded.arrays["frame"].tolist()
        if plain.truth is None:
            return [_of_frame(plain, loaded, row, []) for row in range(len(held))]
        numbers = _frame_numbers(plain.truth, loaded)
        step = loaded.features.recipe.settings.get("step", 1)
        is_part = loaded.row.start > 0 or loaded.row.end is not None  # other rows may have the file's other frames
        examples = []
        for formation, number in zip(plain.truth, numbers, strict=True):
            if number in held:
                examples.append(_of_frame(plain, loaded, held.index(number), formation.vertices))
            elif not is_part or held[0] - step < number < held[-1] + step:
                raise _not_extracted(formation, number, numbers, loaded)
        if not examples:
            raise InputError(
                f"row {loaded.row.number} ({plain.id}): no annotated frame lies between its start and end."
            )
        return examples

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        true = _timed(example, example.truth)
        said = _timed(example, polygon_of(prediction))
        return [[true["time"], written(true["vertices"]), written(said["vertices"])]]

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        return {"polygons": list(map(_timed, video, map(polygon_of, predictions)))}

    def withheld(self, prediction: np.ndarray, is_unfamiliar: np.ndarray) -> np.ndarray:
        return np.zeros_like(prediction) if is_unfamiliar.any() else prediction

    def shown_truth(self, video: Sequence[Example]) -> list[dict[str, Any]]:
        return [_timed(frame, frame.truth) for frame in video]

    def statistics(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        pairs = zip(video, predictions, strict=True)
        return np.sum([frame_statistics(frame.truth, polygon_of(said)) for frame, said in pairs], axis=0).tolist()

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        total = self.statistics_by_video(examples, predictions).sum(0)
        return float(100 - 200 * total[HITS] / max(1, total[SAID] + total[TRUE]))

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        return {"frames": sum({each.id: len(each.truth) for each in outcomes}.values())}


def _of_frame(plain: Example, loaded: LoadedRow, row: int, corners: Sequence[tuple[float, float]]) -> Example:
    vertices = np.array(corners).reshape(-1, 2)
    stream = partial(_read_frame, loaded, row)
    times = loaded.arrays["times"][[row]]
    return replace(plain, target=patch_targets(vertices), truth=vertices, times=times, stream=stream)


def _timed(frame: Example, vertices: np.ndarray) -> dict[str, Any]:
    assert frame.times is not None
    return {"time": round(float(frame.times[0, 0]), 6), "vertices": vertices.astype(float).round(4).tolist()}


def written(vertices: Sequence[Sequence[float]]) -> str:
    return "; ".join(f"({x:.4f} {y:.4f})" for x, y in vertices)


def patch_targets(vertices: np.ndarray) -> np.ndarray:
    """(patches, 3): 1 where a patch holds a vertex, and that vertex's offset from its centre, in patches."""
    cells = (vertices * GRID).astype(int).clip(0, GRID - 1)
    offsets = vertices * GRID - cells - 0.5
    targets = np.zeros((GRID, GRID, 3), np.float32)
    for index in np.argsort(-np.linalg.norm(offsets, axis=1)):  # the nearest is written last, and wins a shared patch
        targets[cells[index, 1], cells[index, 0]] = [1, *offsets[index]]
    return targets.reshape(-1, 3)


def polygon_of(prediction: np.ndarray) -> np.ndarray:
    """The convex hull of the vertices that are found, as x, y in 0..1. Neighbouring patches give one vertex."""
    grid = prediction.reshape(GRID, GRID, 3)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(grid[..., 0], 1, mode="edge"), (3, 3)).max((2, 3))
    rows, columns = np.nonzero((grid[..., 0] >= THRESHOLD) & (grid[..., 0] == around))
    return _hull(((np.stack([columns, rows], axis=1) + 0.5 + grid[rows, columns, 1:]) / GRID).clip(0, 1))


def _hull(points: np.ndarray) -> np.ndarray:
    import cv2  # slow to import, and the other tasks do without

    return cv2.convexHull(points.astype(np.float32))[:, 0] if len(points) else points


def frame_statistics(true: np.ndarray, said: np.ndarray) -> list[float]:
    from scipy.optimize import linear_sum_assignment

    near = np.linalg.norm(true[:, None] - said, axis=-1) * GRID <= MATCHING_PATCHES
    hits = near[linear_sum_assignment(near, maximize=True)].sum()
    return [hits, len(said), len(true), _overlap(_hull(true), _hull(said)), max(len(true), len(said)) > 2]


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    import cv2

    if min(len(a), len(b)) < 3:
        return 0.0
    a, b = 1000 * a, 1000 * b  # OpenCV's tolerances are meant for pixels
    shared = cv2.intersectConvexConvex(a, b)[0]
    return shared / (cv2.contourArea(a) + cv2.contourArea(b) - shared)


def _frame_numbers(formations: Sequence[Formation], loaded: LoadedRow) -> list[int]:
    """In a folder, each image's place. In a video file, the number in the image's name."""
    stamp = loaded.view.sources.stamps.get(loaded.row.id)
    video = loaded.row.video
    places = {name.rpartition(".")[0]: place for place, name in enumerate(stamp.frames or [])} if stamp else {}

    def number_of(formation: Formation) -> int:
        stem = PurePath(formation.image).stem
        if places:
            if stem not in places:
                raise InputError(f"{formation.file} is for {formation.image}, which is not a frame of {video}.")
            return places[stem]
        if not stamp and PurePath(video or "").suffix.lower() not in VIDEO_SUFFIXES:
            raise InputError(f"The frame folder {video} is needed, to find {formation.image} in it.")
        if not (digits := re.findall(r"\d+", stem)):
            raise InputError(
                f"{formation.file}: the name {formation.image} must end in its frame's number, counted from 0."
            )
        return int(digits[-1])

    return list(map(number_of, formations))


def _not_extracted(formation: Formation, number: int, numbers: list[int], loaded: LoadedRow) -> InputError:
    step = math.gcd(*np.diff(numbers).tolist()) or 1
    wanted = Patches.configure(loaded.features.options | {"step": step, "first": number % step})
    return InputError(
        f"{formation.file} is for frame {number} of {loaded.row.id}, which {loaded.features.handle} does not hold. "
        f"If the video has that frame, extract all annotated ones, and add --backbone annotated:\n"
        f"  {loaded.view.command(wanted.command('annotated'))}"
    )


def _read_frame(loaded: LoadedRow, row: int, rng: object) -> Arrays:
    return {"patches": loaded.view.read(loaded.features, loaded.row.id, ["patches"], slice(row, row + 1))["patches"][0]}
