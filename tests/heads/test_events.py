"""Rare events: their metrics, their rule, long recordings, and the manual's walk from annotations to clips."""

import itertools
import json
from pathlib import Path

import av
import numpy as np
import pytest

from data_manifests.annotations import read_segments
from data_manifests.segments import Segment
from data_manifests.table import write_table
from heads.tasks.events import EventRule, Steps
from heads.tasks.segment_metrics import count_found
from tests.imported import import_rows
from tests.runs import saved
from tests.scenes import LABELS, scene
from tests.support import refuse, succeed, write_manifest, write_video

GOAL = "<goal> & more"


@pytest.mark.parametrize(
    ("true", "said", "found"),
    [
        ([(0, 4)], [(3, 4)], 1),
        ([(0, 4)], [(3.1, 4)], 0),
        ([(0, 4)], [(0, 2), (2.5, 4)], 1),
        ([(0, 2), (2.5, 4)], [(0, 4)], 1),
        ([(5, 5), (9, 9)], [(5.5, 6), (7, 8.4)], 1),
    ],
)
def test_one_prediction_finds_one_event(true, said, found):
    assert count_found([Segment(*each, "a") for each in true], [Segment(*each, "A") for each in said]) == found
    assert count_found([Segment(*each, "a") for each in true], [Segment(*each, "b") for each in said]) == 0


def test_a_rule_joins_gaps_and_then_drops_what_is_short():
    chances = np.array([0, 0.4, 0.1, 0.4, 0, 0, 0.9, 0])
    steps = Steps(np.column_stack([1 - chances, chances]), np.arange(9.0), ["background", "a"], [0])
    assert steps.events(EventRule()) == [(6, 7, "a")]
    assert steps.events(EventRule(0.3, shortest=2, gap=1)) == [(1, 4, "a")]


def recordings(number, seconds, strength=1.2, points=False):
    """Five rows a second, with an event of two seconds in every twenty."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(number, 5 * seconds, 8))
    for video, own in enumerate(features):
        starts = np.arange(0, seconds, 20) + rng.integers(2, 16, seconds // 20)
        for start in starts:
            own[5 * start : 5 * start + 10, :2] += strength
        spans = [(start + 1, start + 1, GOAL) if points else (start, start + 2, GOAL) for start in starts]
        write_table(Path(f"{video}.csv"), ["start", "end", "label"], spans)
    import_rows(features, {"segments": [f"{video}.csv" for video in range(number)]}, options="--fps 5")
    return features


@pytest.mark.parametrize("points", [False, True])
def test_the_rule_is_chosen_without_test_saved_with_the_run_and_can_be_moved(points):
    features = recordings(4, 600, strength=1.6, points=points)
    output = succeed("heads train kernel --backbone own --out run").stdout
    test = saved("run", "metrics")["test"]
    assert "An event needs a probability of" in output and "Of 30 true events" in output
    assert min(test["event_recall"], test["event_precision"]) >= 85
    assert test["event_recall_ci"][0] < 90 and test["false_alarms_per_hour_ci"][1] > 20  # from one recording
    assert test["false_alarms_per_hour"] == pytest.approx(6 * test["false_alarms"])
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")
    strict = json.loads(succeed("heads eval run --threshold 0.95").stdout)["test"]
    assert strict["event_recall"] == test["event_curve"][-1]["recall"] < test["event_recall"]

    (tested,) = (row["id"] for row in saved("run", "settings")["rows"] if row["split"] == "test")
    np.save("new.npy", features[int(tested[1:])])
    for name in ("events.eaf", "events.xml", "events.vtt", "events.csv", "events.json"):
        succeed(f"heads predict run --features new.npy --out {name}")
        events = [each for each in read_segments(Path(name)) if each.label != "background"]
        assert events == read_segments(Path("events.eaf"))
        assert len(events) == test["events_found"] + test["false_alarms"]
    refuse("heads predict run --features new.npy --out events.eaf", "will not be overwritten")
    refuse("heads predict run --features new.npy --threshold 50", "is a probability")
    refuse("heads predict run --features new.npy --cut clips", "needs the videos")

    write_table(Path(f"{tested[1:]}.csv"), ["start", "end", "label"], [(1, 90, GOAL)])
    succeed("heads train kernel --backbone own --out other")
    assert saved("other", "history") == saved("run", "history")


def test_on_noise_few_events_are_claimed_to_be_found():
    recordings(4, 600, strength=0)
    succeed("heads train kernel --backbone own --out run")
    assert (saved("run", "metrics")["test"]["event_precision"] or 0) < 40


@pytest.mark.reports
@pytest.mark.parametrize("number", [1, 2])
def test_one_or_two_recordings_are_tested_on_stretches_of_their_own(number):
    recordings(number, 1200)
    assert "stretches" in succeed("heads train kernel --backbone own --out run").stderr
    rows = [row for row in saved("run", "settings")["rows"] if row["stretch_of"] == "v0"]
    gaps = [later["source"]["start"] - first["source"]["end"] for first, later in itertools.pairwise(rows)]
    assert min(gaps) > 5 and {row["split"] for row in rows} == {"train", "val", "test"}
    assert saved("run", "metrics")["test"]["event_recall"] > 70
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")
    before = Path("run/report.html").read_bytes()
    succeed("heads report run")
    assert Path("run/report.html").read_bytes() == before and b"Precision against recall" in before


def write_match(path, colours, rng):
    """Two seconds of each. Colour 0 is a goal."""
    write_video(path, [frame for colour in colours for frame in scene(colour, 20, rng)])
    return [Segment(2 * place, 2 * place + 2, GOAL) for place, colour in enumerate(colours) if colour == 0]


def test_a_label_heads_timeline_is_scored_and_cut(scenes):
    succeed("heads train pool --backbone grid --out run")
    write_match("match.mp4", [2, 0, 2, 2, 0, 2], np.random.default_rng(5))
    write_table(
        Path("match.csv"), ["start", "end", "label"], [(2, 4, LABELS[0]), (8, 10, LABELS[0]), (11, 11, LABELS[1])]
    )
    write_manifest("matches.csv", "video,segments", "match.mp4,match.csv")
    sliding = f"--timeline --window 2 --hop 2 --background '{LABELS[2]}'"
    test = json.loads(succeed(f"heads eval run --manifest matches.csv {sliding}").stdout)["test"]
    assert (test["events_found"], test["events_missed"], test["false_alarms_per_hour"]) == (2, 1, 0)
    succeed(f"heads predict run match.mp4 {sliding} --out events.vtt --cut clips --overlay shown.mp4")
    assert read_segments(Path("events.vtt")) == [(2, 4, LABELS[0]), (8, 10, LABELS[0])]
    assert len(list(Path("clips").glob("*.mp4"))) == 2
    with av.open("shown.mp4") as container:
        banners = [frame.to_ndarray(format="gray")[-75:-40] for frame in container.decode(video=0)]
    assert np.ptp(banners[10]) < 20 < 100 < np.ptp(banners[75])

    write_manifest("seen.csv", "video,segments,split", "videos/0.mp4,halves.csv,test")
    refuse(f"heads eval run --manifest seen.csv {sliding}", "was trained on some of these videos")
    refuse("heads predict run match.mp4 --cut clips", "need events")
    refuse("heads predict run match.mp4 --timeline --threshold 0.5", "needs --background")
