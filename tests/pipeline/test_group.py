"""The group's measures, and what heads make of them."""

import json
from pathlib import Path

import numpy as np
import pytest

from cache.features import open_features
from pipeline.people.formation import places_of, shape_measures
from pipeline.people.measure_names import MEASURES
from tests.runs import saved
from tests.stage import Figure, filmed, line, stage
from tests.support import succeed, write_manifest

ANGLES = np.arange(8) * np.pi / 4 + 0.2
FIGURES = {
    "line": [(x, 0.1 * x) for x in range(6)],
    "wedge": [(x, 0.4 * abs(x - 3)) for x in range(7)],
    "ring": np.column_stack([3 * np.cos(ANGLES), np.sin(ANGLES)]),
    "grid in perspective": [((x - 1.5) * (1 + 0.1 * y), 0.5 * y) for x in range(4) for y in range(3)],
    "diamond": [(0, 0.5), (2, 0), (2, 1), (4, 0.5)],
}


def measured(feet, height=1):
    boxes = height * (np.tile(feet, 2) + np.array([-0.15, -1, 0.15, 0]))
    return shape_measures(places_of(boxes))


def means(id):
    return dict(zip(MEASURES, open_features("group")[id]["features"].mean(axis=0), strict=True))


@pytest.mark.parametrize("figure", FIGURES)
def test_any_regular_figure_is_a_formation_in_any_order_and_at_any_zoom(figure):
    rng = np.random.default_rng(0)
    feet = np.array(FIGURES[figure], float)
    assert measured(feet)["off_formation"] < 1e-6
    ragged = feet + rng.normal(0, 0.15, feet.shape)
    assert measured(ragged)["off_formation"] > 0.1
    assert measured(rng.permutation(ragged) + 5, height=0.2) == pytest.approx(measured(ragged))


def test_a_line_of_couples_is_a_line():
    couples = [(2 * place + side, 0.1 * side) for place in range(4) for side in (0, 0.25)]
    assert measured(couples)["off_line"] < 1e-6
    assert measured(couples)["spacing"] == pytest.approx(2)


def test_nobody_one_person_no_motion_and_one_frame_give_numbers():
    black = [(np.zeros((220, 400, 3), np.uint8), np.zeros((0, 4)))] * 20
    films = {"one": filmed(line([0]), 1), "pose": filmed(line([None] * 3), 2), "frame": list(filmed(line(), 1))[:1]}
    stage(black=black, **films)
    succeed("pipe extract-group")
    assert not any(means("black").values())
    assert [means(id)["count"] for id in films] == [1, 3, 4]
    assert means("pose")["moving_alike"] == means("pose")["delay_spread"] == means("one")["spread"] == 0
    assert means("pose")["spacing"] == pytest.approx(1, abs=0.02)


def test_marching_and_circling_are_told_apart():
    def around(angle):
        return lambda t: (200 + 70 * np.cos(angle + t), 140 + 70 * np.sin(angle + t))

    marching = [Figure(lambda t, x=x: (x + 50 * t, 150)) for x in (60, 120, 180)]
    stage(march=filmed(marching, 2), circle=filmed([Figure(around(each)) for each in ANGLES[::2]], 2))
    succeed("pipe extract-group")
    assert means("march")["heading"] > 0.9 > 0.2 > means("circle")["heading"]
    assert means("circle")["circling"] > 0.8 > 0.2 > means("march")["circling"]


def test_goat_learns_timing_from_a_pack_and_says_who_was_late_and_when_the_line_broke():
    delays = np.linspace(0, 0.3, 12)
    films = {f"v{number}": filmed(line([0, 0, delay]), 2, ground=number) for number, delay in enumerate(delays)}
    new = line([0, 0.2, 0, 0])
    new[2].feet = lambda t: (230, 150 + np.interp(t, [1.7, 2.2, 3.3, 3.8], [0, 25, 25, 0]))
    stage(**films, new=filmed(new, 5))
    succeed("pipe extract-group")
    rows = [f"v{n}.mp4,{100 - 100 * delay:.1f},{'test' if n % 3 == 1 else 'train'}" for n, delay in enumerate(delays)]
    write_manifest("manifest.csv", "video,score,split", *rows, "new.mp4,80,test")
    succeed("pipe pack group --out packed")
    in_pack = "--manifest packed/manifest.csv --cache packed/feature_cache"
    succeed(f"heads train goat --backbone group --epochs 2 --out run {in_pack}")
    assert saved("run", "settings")["features"]["actors"]["name"] == "tracks"
    said = {each["id"]: each for each in json.loads(succeed("heads predict run manifest.csv --json").stdout)}
    assert said["v1"]["score"] > said["v4"]["score"] > said["v7"]["score"] > said["v10"]["score"]
    assert said["v0"]["out_of_time"] == said["v0"]["out_of_formation"] == []
    (late,), (broken,) = said["new"]["out_of_time"], said["new"]["out_of_formation"]
    assert late == pytest.approx({"person": 2, "delay_seconds": 0.2, "start": 0, "end": 5}, abs=0.03)
    assert (broken["start"], broken["end"]) == pytest.approx((1.9, 3.6), abs=0.3)
    write_manifest("new.csv", "video", "new.mp4")
    assert "person 2 is 0.20 s late" in succeed("heads predict run new.csv --overlay drawn.mp4").stdout


def test_every_measure_is_explained_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "people.md").read_text(encoding="utf-8")
    assert [name for name, meaning in MEASURES.items() if f"| `{name}` | {meaning} |" not in page] == []
