"""Which polygon does the group form? Precision and recall of its vertices, and its overlap, in percent."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import cv2
import numpy as np
from scipy.ndimage import maximum_filter
from scipy.optimize import linear_sum_assignment

from cache.entry import Arrays
from data_manifests import InputError, Manifest, Row
from data_manifests.media import VIDEO_SUFFIXES
from data_manifests.polygons import Formation, read_formations
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.tasks import Loaded, Predictions, Task
from heads.tasks.figures import Metrics, results_table, with_interval
from pipeline.extractors.patches import GRID, Patches

THRESHOLD = 0.5
MATCHING_PATCHES = 1.0  # how near a found vertex must be to a true one
HITS, SAID, TRUE, OVERLAP, POLYGONS = range(5)  # places in a video's tally
FIGURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "vertex_precision": lambda tallies: 100 * tallies[..., HITS].sum(-1) / tallies[..., SAID].sum(-1),
    "vertex_recall": lambda tallies: 100 * tallies[..., HITS].sum(-1) / tallies[..., TRUE].sum(-1),
    "polygon_iou": lambda tallies: 100 * tallies[..., OVERLAP].sum(-1) / tallies[..., POLYGONS].sum(-1),
}


class PolygonsTask(Task):
    """An example is one annotated frame."""

    column = "polygons"
    baseline = "per-patch"
    main_metric = ("polygon_iou", "polygon IoU", 1)
    prediction_columns = ("time", "truth", "prediction")

    def __init__(self, train: Sequence[UsedRow], settings: object) -> None:
        if not any(row.target for row in train):
            raise InputError("The train split's Labelme files hold no polygon, so there is nothing to learn.")

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> list[Formation]:
        return read_formations(manifest.path.parent / str(row.polygons))

    @classmethod
    def remembered(cls, truth: list[Formation]) -> int:
        return sum(len(formation.vertices) for formation in truth)

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        numbers, held = [_frame_number(each, loaded) for each in plain.truth], loaded.arrays["frame"].tolist()
        step = loaded.features.recipe.settings.get("step", 1)
        is_part = loaded.row.start > 0 or loaded.row.end is not None  # other rows may have the file's other frames
        examples = []
        for formation, number in zip(plain.truth, numbers, strict=True):
            if number in held:
                row, vertices = held.index(number), np.array(formation.vertices).reshape(-1, 2)
                times, stream = loaded.arrays["times"][[row]], partial(_read_frame, replace(loaded, arrays={}), row)
                examples.append(
                    replace(plain, target=patch_targets(vertices), truth=vertices, times=times, stream=stream)
                )
            elif not is_part or held[0] - step < number < held[-1] + step:
                raise _not_extracted(formation, number, numbers, loaded)
        if not examples:
            raise InputError(
                f"row {loaded.row.number} ({plain.id}): no annotated frame lies between its start and end."
            )
        return examples

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        assert example.times is not None
        polygons = (
            "; ".join(f"({x:.4f} {y:.4f})" for x, y in each) for each in (example.truth, polygon_of(prediction))
        )
        return [[round(example.times[0, 0], 6), *polygons]]

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        total = _tallies(examples, predictions).sum(0)
        return float(100 - 200 * total[HITS] / max(1, total[SAID] + total[TRUE]))

    def metrics(self, examples: Sequence[Example], predictions: Predictions) -> Metrics:
        tallies = _tallies(examples, predictions)
        metrics: Metrics = {"videos": len(tallies), "frames": len(examples)}
        for name, figure in FIGURES.items():
            metrics |= with_interval(name, figure, tallies)
        return metrics

    def comparison(self, test: Sequence[Example], head: Predictions, baseline: Predictions) -> Metrics:
        iou = FIGURES["polygon_iou"]
        return with_interval(
            "polygon_iou_gain", lambda a, b: iou(a) - iou(b), _tallies(test, head), _tallies(test, baseline)
        )

    def tables(self, head: str, metrics: Metrics) -> list[list[list[str]]]:
        return [
            results_table(head, metrics, {name: (name.replace("_", " ").replace("iou", "IoU"), 1) for name in FIGURES})
        ]


def patch_targets(vertices: np.ndarray) -> np.ndarray:
    """(patches, 3): 1 where a patch holds a vertex, and that vertex's offset from its centre, in patches."""
    cells = (vertices * GRID).astype(int).clip(0, GRID - 1)
    offsets, targets = vertices * GRID - cells - 0.5, np.zeros((GRID, GRID, 3), np.float32)
    for index in np.argsort(-np.linalg.norm(offsets, axis=1)):  # the nearest is written last, and wins a shared patch
        targets[cells[index, 1], cells[index, 0]] = [1, *offsets[index]]
    return targets.reshape(-1, 3)


def polygon_of(prediction: np.ndarray) -> np.ndarray:
    """The convex hull of the vertices that are found, as x, y in 0..1. Neighbouring patches give one vertex."""
    grid = prediction.reshape(GRID, GRID, 3)
    rows, columns = np.nonzero((grid[..., 0] >= THRESHOLD) & (grid[..., 0] == maximum_filter(grid[..., 0], 3)))
    return _hull(((np.stack([columns, rows], axis=1) + 0.5 + grid[rows, columns, 1:]) / GRID).clip(0, 1))


def _hull(points: np.ndarray) -> np.ndarray:
    return cv2.convexHull(points.astype(np.float32))[:, 0] if len(points) else points


def _tallies(examples: Sequence[Example], predictions: Predictions) -> np.ndarray:
    by_video: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(5))
    for example, prediction in zip(examples, predictions, strict=True):
        true, said = example.truth, polygon_of(prediction)
        near = np.linalg.norm(true[:, None] - said, axis=-1) * GRID <= MATCHING_PATCHES
        hits = near[linear_sum_assignment(near, maximize=True)].sum()
        by_video[example.id] += [hits, len(said), len(true), _overlap(_hull(true), said), max(len(true), len(said)) > 2]
    return np.stack(list(by_video.values()))


def _overlap(a: np.ndarray, b: np.ndarray) -> float:
    if min(len(a), len(b)) < 3:
        return 0.0
    a, b = 1000 * a, 1000 * b  # OpenCV's tolerances are meant for pixels
    shared = cv2.intersectConvexConvex(a, b)[0]
    return shared / (cv2.contourArea(a) + cv2.contourArea(b) - shared)


def _frame_number(formation: Formation, loaded: Loaded) -> int:
    """In a folder, the image's place. In a video file, the number in the image's name."""
    stamp, stem = loaded.view.sources.stamps.get(loaded.row.id), PurePath(formation.image).stem
    if stamp and stamp.frames:
        stems = [name.rpartition(".")[0] for name in stamp.frames]
        if stem not in stems:
            raise InputError(f"{formation.file} is for {formation.image}, which is not a frame of {loaded.row.video}.")
        return stems.index(stem)
    if not stamp and PurePath(loaded.row.video or "").suffix.lower() not in VIDEO_SUFFIXES:
        raise InputError(f"The frame folder {loaded.row.video} is needed, to find {formation.image} in it.")
    if not (digits := re.findall(r"\d+", stem)):
        raise InputError(
            f"{formation.file}: the name {formation.image} must end in its frame's number, counted from 0."
        )
    return int(digits[-1])


def _not_extracted(formation: Formation, number: int, numbers: list[int], loaded: Loaded) -> InputError:
    step = math.gcd(*np.diff(numbers).tolist()) or 1
    wanted = Patches.configure(loaded.features.options | {"step": step, "first": number % step})
    return InputError(
        f"{formation.file} is for frame {number} of {loaded.row.id}, which {loaded.features.handle} does not hold. "
        f"If the video has that frame, extract all annotated ones, and add --backbone annotated:\n"
        f"  {loaded.view.command(wanted.command('annotated'))}"
    )


def _read_frame(loaded: Loaded, row: int, rng: object) -> Arrays:
    return {"patches": loaded.view.read(loaded.features, loaded.row.id, ["patches"], slice(row, row + 1))["patches"][0]}
