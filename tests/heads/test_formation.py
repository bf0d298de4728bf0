"""The formation detector, from Labelme files to a guide for GOAT."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cache.recipe import Source
from heads.data.examples import Example
from heads.data.used_rows import UsedRow
from heads.tasks.polygons import PolygonsTask, patch_targets, polygon_of
from tests.formations import write_formations
from tests.runs import metrics_of, predictions, saved, store
from tests.support import refuse, succeed, write_manifest, write_numbered

SQUARE = np.array([[0.2, 0.2], [0.6, 0.2], [0.6, 0.6], [0.2, 0.6]])


def test_targets_decode_to_their_hull_and_the_nearest_vertex_wins_a_patch():
    found = polygon_of(patch_targets(np.vstack([SQUARE, [[0.4, 0.4]]])))
    np.testing.assert_allclose(sorted(found.tolist()), sorted(SQUARE.tolist()), atol=1e-6)
    np.testing.assert_allclose(patch_targets(np.array([[0.6, 0.5], [0.1, 0.1]]) / 32)[0], [1, 0.1, 0], atol=1e-6)


def test_the_metrics_follow_their_definitions():
    task, none = PolygonsTask([UsedRow("", "train", 4, None, Source(""))], None), np.zeros((0, 2))
    truths, guesses = [SQUARE, SQUARE, none], [SQUARE[:3], np.add(SQUARE, [0.2, 0]), none]
    examples = [Example("video", "test", None, 0, {}, truth, times=np.zeros((1, 2))) for truth in truths]
    metrics = metrics_of(task, examples, list(map(patch_targets, guesses)))
    found = [metrics[name] for name in ("frames", "vertex_precision", "vertex_recall", "polygon_iou")]
    assert found == pytest.approx([3, 300 / 7, 300 / 8, 100 * (1 / 2 + 1 / 3) / 2], rel=1e-4)


@pytest.mark.reports
def test_vertices_are_found_in_held_out_frames_and_the_run_guides_goat(hub_models, device):
    write_formations(".", {"train": 8, "test": 5}, frames=6)
    formation = f"heads train formation --backbone patches --epochs 12 --device {device} --out run"
    refuse(formation, "pipe extract-patches")
    succeed("pipe extract-patches --name sparse")
    refuse(formation.replace("patches", "sparse"), "002.json is for frame 1", "pipe extract-patches --step 1 ")
    succeed("pipe extract-patches --step 1")
    succeed(formation)
    metrics = saved("run", "metrics")
    assert min(metrics["test"]["vertex_recall"], metrics["test"]["vertex_precision"]) >= 90
    assert len(predictions("run")) == 13 * 6
    assert json.loads(succeed(f"heads eval run --device {device}").stdout) == metrics

    store("clips", lambda number, rng: {"features": rng.normal(size=(4, 6))})
    succeed("heads train goat --backbone clips --guide formation --guide-run run --epochs 1 --out goat")
    assert json.loads(succeed("heads eval goat").stdout) == saved("goat", "metrics")
    for run, phrase in (("run", "The worst frames"), ("goat", "The formation that guides GOAT")):
        assert phrase in Path(run, "report.html").read_text(encoding="utf-8")

    shutil.copytree("test2", "renamed")
    table = succeed(f"heads predict run renamed --cache empty --csv --overlay drawn.mp4 --device {device}").stdout
    expected = [(row["time"], row["prediction"]) for row in predictions("run") if row["id"] == "test2"]
    assert [(row["time"], row["vertices"]) for row in csv.DictReader(table.splitlines())] == expected


def test_frames_of_a_video_file_go_by_number_and_bad_files_are_named(hub_models):
    def draw(name, image, *polygons):
        shapes = [{"points": points} for points in polygons] + [{"shape_type": "point", "points": [[1, 1]]}]
        Path(name).write_text(json.dumps({"shapes": shapes, "imagePath": image, "imageWidth": 160, "imageHeight": 48}))

    triangle = [[10, 10], [100, 10], [50, 40]]
    write_numbered("a.mp4")
    write_manifest("manifest.csv", "video,polygons,split", "a.mp4,a.json,train")
    succeed("pipe extract-patches --step 20 --first 7")
    draw("a.json", "..\\frames\\a_00027.png", triangle)
    succeed("heads train per-patch --backbone patches --out run")
    assert predictions("run")[0]["time"] == "1.08"
    for polygons, phrase in [
        ([triangle] * 2, "has 2 polygons"),
        ([[[500, 1]] * 3], "outside"),
        ([], "nothing to learn"),
    ]:
        draw("a.json", "7.png", *polygons)
        refuse("heads train formation --backbone patches", phrase)
    Path("a.json").write_text("[]")
    refuse("heads train formation --backbone patches", "a.json is not a Labelme file")
