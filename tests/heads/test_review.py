"""`heads review`."""

import csv
import shutil
from pathlib import Path

import numpy as np

from data_manifests.table import write_table
from heads.review.next_labels import most_informative
from tests.heads.test_events import GOAL, recordings
from tests.imported import import_rows
from tests.scenes import LABELS
from tests.support import refuse, succeed, write_video


def reviewed(options=""):
    succeed(f"heads review run --out review.csv {options}")
    with Path("review.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def ids_of(lines, finding):
    return [line["id"] for line in lines if line["finding"] == finding]


def test_it_finds_a_flip_a_copy_and_a_blank_video_and_suggests_the_unlabelled(scenes):
    succeed("heads train pool --backbone grid --out run")
    shutil.copy("videos/5.mp4", "videos/again.mp4")
    write_video("videos/blank.mp4", [np.zeros((48, 64, 3), np.uint8)] * 50)
    rows = [(f"videos/{n}.mp4", "" if n > 23 else LABELS[(n + (n == 7)) % 3]) for n in range(27)]
    write_table(Path("manifest.csv"), ["video", "label"], [*rows, ("videos/again.mp4", ""), ("videos/blank.mp4", "")])
    lines = reviewed("--extract")
    assert ids_of(lines, "likely wrong") == ["videos/7"] and lines[0]["suggested"] == "'=1+1"
    assert (ids_of(lines, "copy"), ids_of(lines, "unfamiliar")) == (["videos/again"], ["videos/blank"])
    assert set(ids_of(lines, "label next")) == {"videos/24", "videos/25", "videos/26"}
    page = Path("review.html").read_text(encoding="utf-8")
    assert "<script" not in page and page.count("data:image/jpeg") == 18

    refuse("heads review run --out review.csv", "will not be overwritten")
    for _ in range(2):
        succeed("heads review run")
    assert sorted(each.name for each in Path("run").glob("review*.csv")) == ["review-2.csv", "review.csv"]


def test_it_finds_a_score_that_is_far_off_and_little_in_noise():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 4))
    scores = 10 * features[:, 0] + rng.uniform(-1, 1, 60)
    scores[9] -= 12
    import_rows(features, {"score": scores, "label": rng.integers(3, size=60)})
    succeed("heads train ridge --backbone own --out run")
    assert ids_of(reviewed(), "likely wrong") == ["v9"]
    succeed("heads train pool --backbone own --out labels")
    assert "Likely wrong: 0" in succeed("heads review labels").stdout


def test_it_finds_an_event_that_was_left_out_and_one_that_is_none():
    recordings(4, 300, strength=3)
    header, first, *others = Path("2.csv").read_text().splitlines()
    Path("2.csv").write_text("\n".join([header, *others, f"38.5,40.5,{GOAL}"]))
    succeed("heads train per-row --backbone own --out run")
    wrong = {line["given"]: line for line in reviewed() if line["finding"] == "likely wrong"}
    assert [line["id"] for line in wrong.values()] == ["v2", "v2"] and wrong[GOAL]["start"] == "38.5"
    assert abs(float(wrong["background"]["start"]) - float(first.split(",")[0])) < 0.5


def test_suggestions_are_uncertain_and_unlike_each_other():
    known, new = np.eye(4)[:1], np.eye(4)[[1, 1, 2, 3, 0]]
    assert most_informative(known, new, np.array([0.9, 0.8, 0.5, 0.01, 1]), 2) == [0, 2]
