"""Slips in a sheet, and footage that a model knows nothing about."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from data_manifests import Row
from heads.tasks.score_outliers import describe_outliers
from tests.imported import import_rows
from tests.runs import saved
from tests.scenes import LABELS, scene
from tests.support import refuse, succeed, write_video

SCORES = np.random.default_rng(0).uniform(55, 95, 30).round(1).tolist()


def outliers(scores, categories=None):
    rows = [
        Row(number, "", score=score, category=categories and categories[number]) for number, score in enumerate(scores)
    ]
    return [int(line.split()[1]) for line in describe_outliers(rows)]


def test_a_score_without_its_point_is_named_before_training():
    import_rows(np.random.default_rng(0).normal(size=(31, 8)), {"score": [*SCORES, 875]})
    refuse("heads train ridge --backbone own", "row 32 (v30): 875", "is it 87.5?", "--keep-outliers")
    succeed("heads train ridge --backbone own --keep-outliers --out run")
    succeed("heads eval run")


def test_slips_are_outliers_and_real_extremes_are_not():
    assert outliers([*SCORES, 875, 9125, -999]) == [30, 31, 32]
    assert outliers([*np.subtract(SCORES, 50).round(1), 103]) == [30]
    assert outliers([*SCORES, 0, 12.5, 100, 120.5]) == []
    scaled = [*SCORES, *np.divide(SCORES, 10).round(2)]
    assert outliers([*scaled, 87, 700, 800], ["a"] * 30 + ["b"] * 31 + ["c"] * 2) == [60]
    skewed = np.random.default_rng(0).lognormal(size=(200, 50)).round(2)
    assert sum(bool(outliers(scores.tolist())) for scores in skewed) <= 2


def test_the_same_footage_with_two_labels_is_refused(scenes):
    shutil.copy("videos/0.mp4", "again.mp4")
    with Path("manifest.csv").open("a", encoding="utf-8") as file:
        file.write(f"again.mp4,5,{LABELS[2]},halves.csv,train,g0\n")
    refuse("heads train pool --backbone grid", "two labels", "row 2 (videos/0)", "row 29 (again)")
    assert "two scores in rows 2 and 29" in succeed("heads train ridge --backbone grid").stderr


@pytest.mark.parametrize("head", ["pool", "ridge", "per-row"])
def test_footage_unlike_the_training_set_is_unfamiliar_and_gets_no_claim(scenes, head):
    rng = np.random.default_rng(1)
    bars = np.eye(3, dtype=np.uint8)[np.arange(64) // 22][None].repeat(48, axis=0) * 250
    write_video("black.mp4", [0 * bars] * 50)
    write_video("bars.mp4", [np.roll(bars, number, axis=1) for number in range(50)])
    write_video("usual.mp4", scene(1, 30, rng))
    succeed(f"heads train {head} --backbone grid --out run")
    assert saved("run", "metrics")["test"]["unfamiliar"] == 0
    *odd, usual = json.loads(succeed("heads predict run black.mp4 bars.mp4 usual.mp4 --json").stdout)
    assert [each["unfamiliar"] for each in (*odd, usual)] == [True, True, False]
    if head == "pool":
        assert max(max(each["probabilities"].values()) for each in odd) < 0.35 < max(usual["probabilities"].values())
    if head == "per-row":
        assert {segment["label"] for each in odd for segment in each["segments"]} == {"background"}
    assert "unfamiliar" in succeed("heads predict run black.mp4").stdout


def test_a_timeline_has_no_event_where_the_screen_is_black(scenes):
    rng = np.random.default_rng(1)
    usual = scene(2, 30, rng)
    write_video("match.mp4", [*[0 * usual[0]] * 150, *usual])
    succeed("heads train pool --backbone grid --out run")
    (answer,) = json.loads(succeed("heads predict run match.mp4 --timeline --hop 2 --json --overlay out.mp4").stdout)
    assert [(each["start"], each["end"], each["label"]) for each in answer["segments"]] == [
        (6, 8, LABELS[2]),
    ]
    write_video("longer.mp4", [*[0 * usual[0]] * 150, *usual, *usual])
    (overlapping,) = json.loads(succeed("heads predict run longer.mp4 --timeline --json").stdout)
    assert overlapping["segments"][0]["start"] >= 6
    (line,) = csv.DictReader(
        io.StringIO(succeed("heads predict run match.mp4 --timeline --start 2 --end 6 --csv").stdout)
    )
    assert (line["label"], line["unfamiliar"]) == ("", "True")
