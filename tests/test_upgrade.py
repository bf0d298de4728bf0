"""A cache and runs that the released commit writes, here and now, are opened by today's code."""

import errno
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cache.features import open_features
from data_manifests import InputError
from heads.runs import Run
from pipeline.extraction import run_stages
from pipeline.extractors import EXTRACTORS
from pipeline.stages import plan_stages, restore_stage
from tests.recordings import remuxed, write_deep_pgm, write_dropping, write_joined
from tests.runs import predictions, saved
from tests.scenes import scene
from tests.support import (
    few_epochs,
    numbered_frame,
    refuse,
    succeed,
    unavailable,
    view_of,
    write_manifest,
    write_numbered,
    write_video,
)

RELEASED = "20338c6"
PLUGIN = "--plugin grid.py"
SMALL = "--frames 4 --size 64x64"
EXTRACT = f"pipe extract grid maps flow {SMALL} --set flow.model=dis {PLUGIN}"
EXTRACT_CAMERAS = f"pipe extract grid {PLUGIN} --manifest cameras.csv"
EXTRACT_SHORT = [
    f"pipe extract grid --clips 5 --set grid.name=five {PLUGIN} --manifest short.csv",
    "pipe extract-patches --step 10 --first 13 --manifest short.csv",
    "pipe extract-actors --clips 1 --manifest short.csv",
]
RUNS = {
    "usdl": "--backbone grid",
    "tsa": "--backbone grid",
    "pool": "--backbone resnet18+grid",
    "mstcn": "--backbone grid",
    "flaming": "--backbone resnet18 --set frames=4 --set width=16 --set padded=true",
}
FOLDED = ("ridge", "per-row")
MISREAD = {"fields", "jump", "after-jump", "dropped", "deep", "gaps"}
OLD_PROGRAM = """
import json, shlex, sys, heads.cli, pipeline.cli
from cache.features import open_view
from pipeline.extractors import EXTRACTORS
from pipeline.stages import plan_stages

commands, options = json.loads(sys.argv[1])
assert pipeline.__file__.startswith(sys.argv[2])
stages = plan_stages({kind: EXTRACTORS[kind](**own) for kind, own in options.items()}, open_view())
json.dump([stage.features.handle for stage in stages], open("handles.json", "w"))
for program, *words in map(shlex.split, commands):
    assert not {"pipe": pipeline.cli, "heads": heads.cli}[program].app(words, standalone_mode=False)
"""
OPTIONS = {kind: {} for kind in ("maps", "boxes", "actors", "patches")}
OPTIONS |= {kind: {"weights": "grid.py"} for kind in ("i3d", "i3d-flow", "swin", "flow")}  # any file has a checksum
OPTIONS |= {"clips": {"model": "hf:facebook/detr-resnet-50"}}


def write_cameras(shared):
    fields = shared / "data" / "awkward_video" / "field_coded.MTS"
    remuxed(fields, "fields.mp4", lambda _, place: (1800 * place, 1800 * place))
    write_joined("jump.ts", (0, 30))
    write_joined("restart.ts", (0, 0))
    kept = [*range(40), *range(60, 100)]
    write_dropping("dropped.avi", kept)
    write_dropping("dropped-without-b.avi", kept, b_frames=0)
    write_numbered("whole.avi", 40)
    write_numbered("interlaced.mp4", 40, options={"flags": "+ildct+ilme"})
    for folder in ("deep", "gaps", "fifths"):
        Path(folder).mkdir()
    for number in range(20):
        write_deep_pgm(f"deep/{number}.pgm", numbered_frame(number)[..., 0], 4095)
        Image.fromarray(numbered_frame(number)).save(f"gaps/{number + number // 10 * 5}.png")
        Image.fromarray(numbered_frame(number, 99)).save(f"fifths/{5 * number}.png")
    whole = ["fields.mp4", "jump.ts", "restart.ts", "dropped.avi", "dropped-without-b.avi", "whole.avi"]
    whole += ["interlaced.mp4", "deep", "gaps", "fifths"]
    parts = ["jump.ts,before-jump,1,3", "jump.ts,after-jump,5,7"]
    write_manifest("cameras.csv", "video,id,start,end", *(f"{name},,," for name in whole), *parts)


@pytest.fixture(scope="module")
def released_work(tmp_path_factory, scenes_folder, shared, hub_models):
    archive = subprocess.run(
        ["git", "archive", "--format=zip", RELEASED], cwd=Path(__file__).parents[1], capture_output=True
    )
    if archive.returncode:
        unavailable(f"the history of this checkout lacks {RELEASED}")
    code, work = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("work")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(code)
    scan = code / "pipeline" / "video" / "scan.py"  # so that it also runs on PyAV 19
    scan.write_text(scan.read_text(encoding="utf-8").replace(', metadata_errors="ignore"', ""), encoding="utf-8")
    shutil.copytree(scenes_folder, work, dirs_exist_ok=True)
    shutil.copy(code / "examples" / "own_extractor.py", work / "grid.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(work)
        write_cameras(shared)
        write_manifest("short.csv", "video", str(write_numbered("short.mp4", 17)))
    commands = [EXTRACT, EXTRACT_CAMERAS, *EXTRACT_SHORT]
    commands += [f"heads train {head} {own} {few_epochs(head)} --no-report --out {head}" for head, own in RUNS.items()]
    commands += [f"heads train {head} --backbone grid --folds 3 --no-report --out {head}" for head in FOLDED]
    words = [sys.executable, "-c", OLD_PROGRAM, json.dumps([commands, OPTIONS]), code]
    done = subprocess.run(words, cwd=work, env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return work


@pytest.fixture
def released(in_empty_folder, released_work):
    shutil.copytree(released_work, ".", dirs_exist_ok=True)
    assert saved("feature_cache", "format") == {"version": 1}


def entries():
    return {path: path.read_bytes() for path in Path("feature_cache/entries").glob("*/*")}


def camera_features(cache):
    return dict(open_features("grid", "cameras.csv", cache))


def test_every_extractor_has_its_released_key(released):
    options = OPTIONS | {"actors": {"people": "confident"}}
    stages = plan_stages({kind: EXTRACTORS[kind](**own) for kind, own in options.items()}, view_of())
    assert [stage.features.handle for stage in stages] == saved(".", "handles")


def test_released_actors_keep_the_papers_rule_for_new_videos(released):
    write_manifest("short.csv", "video", "short.mp4", "videos/0.mp4")
    view = view_of("short.csv")
    actors = view.require("actors")
    summary = run_stages(view, [restore_stage(actors)])
    assert [(each.cached, each.computed) for each in summary.stages] == [(1, 1), (1, 1)]
    assert view.read(actors, "videos/0")["features"].shape == (1, 8, 1056)
    assert succeed(view.command(actors.command)).stdout.count(" 0 computed") == 2


def test_a_released_cache_is_reused_whole(released):
    before = entries()
    assert succeed(EXTRACT).stdout.count(" 0 computed, 27 already") == 3
    succeed("pipe verify")
    assert entries() == before


@pytest.mark.parametrize("head", RUNS)
def test_a_released_run_evaluates_as_it_did_and_predicts_on_a_new_video(released, head):
    measured = json.loads(succeed(f"heads eval {head}").stdout)["test"]
    figures = {name: value for name, value in saved(head, "metrics")["test"].items() if isinstance(value, float)}
    if head == "mstcn":  # whose truth was read only at the rows' centres
        assert figures["accuracy"] > measured["accuracy"]
        figures = {name: Run.load(head).metrics["test"][name] for name in figures}
    assert figures and {name: measured[name] for name in figures} == pytest.approx(figures, rel=1e-4)

    write_video("new.mp4", scene(1, 30, np.random.default_rng(1)))
    Path("again.mp4").write_bytes(Path("videos/20.mp4").read_bytes() + bytes(8))  # other content, the same pictures
    before = entries()
    new, again = json.loads(succeed(f"heads predict {head} new.mp4 again.mp4 {PLUGIN} --json").stdout)
    assert len(entries()) == len(before) + 2 * (1 + RUNS[head].count("+"))
    assert new.keys() == again.keys()
    then = [row for row in predictions(head) if row["id"] == "videos/20"]
    if "score" in again:
        assert again["score"] == pytest.approx(float(then[0]["prediction"]), rel=1e-3)
    elif "label" in again:
        assert again["label"] == then[0]["prediction"].removeprefix("'")
    else:
        assert [each["end"] for each in again["segments"]] == [float(row["end"]) for row in then]


def test_only_the_entries_of_misread_videos_are_made_again(released):
    (line,) = (each for each in json.loads(succeed("pipe status --manifest cameras.csv --json").stdout))
    assert {id for ids in line["reasons"].values() for id in ids} == MISREAD
    assert "misread the video" in str(line["reasons"])
    assert "6 computed, 6 already" in succeed(EXTRACT_CAMERAS).stdout
    assert "0 computed, 12 already" in succeed(EXTRACT_CAMERAS).stdout
    assert not list(Path("feature_cache").rglob("*.outdated"))

    succeed(f"{EXTRACT_CAMERAS} --cache fresh")
    assert saved("fresh", "format") == {"version": 2}
    np.testing.assert_equal(camera_features("feature_cache"), camera_features("fresh"))


def test_a_misread_entry_is_not_served_even_from_a_read_only_cache(released, monkeypatch):
    def read_only(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    before = entries()
    monkeypatch.setattr(Path, "replace", read_only)
    features = open_features("grid", "cameras.csv")
    assert len(features["restart"]["features"])
    with pytest.raises(InputError, match="has no entry"):
        features["jump"]
    assert entries() == before


def test_a_pack_made_without_the_videos_is_still_checked_once_they_are_back(released):
    Path("jump.ts").rename("away.ts")
    refuse("pipe pack grid --manifest cameras.csv --out pack", "4 videos of 12 failed", status=1)
    Path("away.ts").rename("pack/jump.ts")
    with pytest.raises(InputError, match="has no entry"):
        open_features("grid", "pack/manifest.csv", "pack/feature_cache")["jump"]


def test_repeated_rows_are_left_out_of_released_entries_without_computing_them_again(released):
    assert "0 computed" in succeed(EXTRACT_SHORT[0]).stdout
    succeed(f"{EXTRACT_SHORT[0]} --cache fresh")
    old, new = (open_features("five", "short.csv", cache)["short"] for cache in ("feature_cache", "fresh"))
    assert len(old["times"]) == 2
    np.testing.assert_equal(old, new)


def test_released_patches_keep_the_first_frame_that_they_really_have(released):
    view = view_of("short.csv")
    restore_stage(patches := view.find("patches")).check_current(view)
    assert view.read(patches, "short")["frame"].tolist() == [3, 13]
    assert "0 computed" in succeed(view.command(patches.command)).stdout
    assert "1 computed" in succeed(EXTRACT_SHORT[1]).stdout


@pytest.mark.reports
@pytest.mark.parametrize("head", FOLDED)
def test_released_folds_are_compared_and_reported_with_todays_intervals(released, head):
    before = {path: path.read_bytes() for path in Path(head).rglob("*.json")}
    succeed(f"heads train {head} --backbone grid --folds 3 --out new")
    assert "is within noise" in succeed(f"heads compare {head} new").stdout
    succeed(f"heads report {head}")
    assert "held-out folds" in Path(head, "report.html").read_text(encoding="utf-8")
    assert succeed(f"heads predict {head} videos/3.mp4").stdout
    assert before == {path: path.read_bytes() for path in before}
