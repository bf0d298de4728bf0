"""Footage that a model has learnt from never measures it, under whatever name it comes back."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cache.features import open_view
from cache.identity.fingerprints import file_key
from data_manifests import read_manifest
from data_manifests.table import write_table
from heads.data.twins import find_twins
from heads.training import single
from pipeline.copies.fingerprinting import take_missing_fingerprints
from pipeline.copies.matching import find_copies
from tests.imported import import_rows, splits
from tests.recordings import reencoded, remuxed
from tests.runs import saved
from tests.scenes import GRID
from tests.support import refuse, succeed, write_manifest

RNG = np.random.default_rng(0)
FEATURES, SCORES = RNG.normal(size=(40, 3, 24)), RNG.uniform(10, 90, 40).round(1)
KINDS = [{}, {"scale": 0.5, "crf": 30}, {"kept": (0.2, 0.9)}, {"kept": (0.45, 1), "fps": 25}]


def splits_in(run):
    return {row["id"]: row["split"] for row in saved(run, "settings")["rows"]}


@pytest.fixture(scope="module")
def copies_folder(shared, tmp_path_factory):
    """Ten real clips, `N.avi`, each with a copy `copyN`."""
    folder, clips = tmp_path_factory.mktemp("copies"), read_manifest(shared / "data/ut_interaction/manifest.csv")
    for number, row in enumerate(clips.rows[:10]):
        original = shutil.copy(clips.video_path(row), folder / f"{number}.avi")
        if number < 8:
            reencoded(original, folder / f"copy{number}.mp4", **KINDS[number % len(KINDS)])
        else:
            remuxed(original, folder / f"copy{number}.avi")
    return folder


@pytest.fixture
def copies(in_empty_folder, copies_folder):
    shutil.copytree(copies_folder, ".", dirs_exist_ok=True)
    videos = sorted(path.name for path in Path().iterdir())
    write_table(Path("manifest.csv"), ["video", "score"], zip(videos, SCORES, strict=False))
    succeed(f"pipe extract grid {GRID}")


def test_our_splits_and_folds_keep_copies_together_even_without_the_videos(copies):
    for video in [*Path().glob("*.avi"), *Path().glob("*.mp4")]:
        video.unlink()
    succeed("heads train ridge --backbone grid --out one")
    succeed("heads train ridge --backbone grid --folds 4 --out folds")
    for split_of in map(splits_in, ["one", "folds", "folds/fold-2"]):
        assert [split_of[f"copy{number}"] for number in range(10)] == [split_of[str(number)] for number in range(10)]
    assert saved("folds", "metrics")["test"]["groups"] == 10


def test_given_splits_and_eval_refuse_copies_by_name(copies):
    originals = [f"{number}.avi,{SCORES[number]},{'train' if number < 7 else 'test'}" for number in range(10)]
    write_manifest("leaky.csv", "video,score,split", *originals, "copy2.mp4,50,test", "copy8.avi,50,test")
    refused = refuse("heads train ridge --backbone grid --manifest leaky.csv", "(2, train) and row 12 (copy2, test)")
    assert "copy8" not in refused.stderr

    write_manifest("fair.csv", "video,score,split", *originals)
    succeed("heads train ridge --backbone grid --manifest fair.csv --out run")
    write_manifest("new.csv", "video,score", "copy3.mp4,50", "copy9.avi,50")
    for cache in ("feature_cache", "another"):
        refuse(f"heads eval run --manifest new.csv --cache {cache}", "copy3 (test) shares footage with the run's 3")


def test_parts_of_a_trimmed_copy_are_placed_on_the_originals_clock(shared):
    original = reencoded(shared / "data/long_video/one-by-one-person-detection.mp4", "whole.mp4", (0, 0.6), 0.25)
    reencoded(original, "cut.mp4", (0.5, 0.9))  # from 41.8 s
    rows = [f"whole.mp4,{start},{start + 10},{start + 1},train" for start in (0, 10, 20, 40)]
    for start, is_fair in [(5, False), (10, True)]:
        write_manifest("manifest.csv", "video,start,end,score,split", *rows, f"cut.mp4,{start},20,9,test")
        succeed(f"pipe extract grid --clips 2 {GRID}")
        refuse("heads train ridge --backbone grid", status=0 if is_fair else 2)


def test_trials_before_one_camera_are_no_copies(shared):
    view = open_view(shared / "data/jigsaws_knots/manifest.csv")
    rows = view.manifest.rows[:15]
    take_missing_fingerprints(view, rows)
    keys = [file_key(view.sources.known[row.id]) for row in rows]
    assert all(view.cache.fingerprints.read(key).duration for key in keys)
    assert find_copies(keys, view.cache.fingerprints.read) == []


def test_nearly_equal_features_are_twins_unless_few_dimensions_make_that_likely():
    rng = np.random.default_rng(1)
    points = rng.normal(size=(20_000, 64)).astype(np.float32)
    points[-100:] = points[:100] + rng.normal(0, 0.05, (100, 64))
    assert sorted(find_twins(points)) == [(number, 19_900 + number, False) for number in range(100)]
    for dimensions in (1, 2, 4):
        assert find_twins(rng.normal(size=(500, dimensions)) @ rng.normal(size=(dimensions, 64))) == []


def test_imported_copies_are_kept_together_or_refused():
    features = np.concatenate([FEATURES[:20], FEATURES[:10], FEATURES[10:20] + RNG.normal(0, 0.03, (10, 3, 24))])
    import_rows(features, {"score": np.tile(SCORES[:20], 2)})
    succeed("heads train ridge --backbone own --folds 4 --out run")
    folds = list(splits_in("run").values())
    assert folds[:20] == folds[20:]
    import_rows(features, {"score": np.tile(SCORES[:20], 2), "split": splits(39, 0, 1)})
    refuse("heads train ridge --backbone own", "(v19, train) and row 41 (v39, test)")


def test_parts_of_one_file_are_one_unit_even_if_only_its_name_is_known():
    parts = {"video": [f"match{number // 4}.mp4" for number in range(40)], "score": SCORES}
    parts |= {"start": [number % 4 for number in range(40)], "end": [number % 4 + 2 for number in range(40)]}
    import_rows(FEATURES, parts)
    succeed("heads train ridge --backbone own --folds 5 --out run")
    assert len(set(zip(parts["video"], splits_in("run").values(), strict=True))) == 10
    assert saved("run", "metrics")["test"]["groups"] == 10
    import_rows(FEATURES, parts | {"split": splits(30, 0, 10)})
    refuse("heads train ridge --backbone own", "(v29, train) and row 32 (v30, test)")


@pytest.mark.parametrize("again", [FEATURES.astype(np.float16), FEATURES[::-1]])
def test_a_run_refuses_other_arrays_under_the_name_that_it_was_trained_on(again):
    import_rows(FEATURES, {"score": SCORES})
    succeed("heads train ridge --backbone own --out run")
    import_rows(again, {"score": SCORES})
    for command in ("heads eval run", "heads predict run manifest.csv"):
        refuse(command, "own has been imported again", "pipe import own")
    import_rows(FEATURES, {"score": SCORES})
    assert json.loads(succeed("heads eval run").stdout) == saved("run", "metrics")


def test_eval_knows_training_features_under_other_ids_but_takes_another_data_set_with_the_same_ids():
    import_rows(FEATURES, {"score": SCORES, "split": splits(30, 0, 10)})
    succeed("heads train ridge --backbone own --out run")
    import_rows(FEATURES[:6].astype(np.float16), {"id": list("abcdef"), "score": SCORES[:6]}, manifest="again.csv")
    refuse("heads eval run --manifest again.csv", "c (test) shares footage with the run's v2")
    import_rows(RNG.normal(size=FEATURES.shape), {"score": SCORES[::-1]}, manifest="other.csv")
    assert json.loads(succeed("heads eval run --manifest other.csv").stdout)["test"]["videos"] == 40


def test_a_series_does_not_resume_on_edited_annotations(scenes, monkeypatch):
    command, fit, seeds = "heads train per-row --backbone grid --seeds 2 --out run", single.fit, []

    def stopping(*arguments):
        seeds.append(arguments[5])
        if seeds == [0, 1]:
            raise SystemExit(9)
        return fit(*arguments)

    monkeypatch.setattr(single, "fit", stopping)
    refuse(command, status=9)
    halves = Path("halves.csv").read_bytes()
    Path("halves.csv").write_bytes(halves.replace(b"0,1,", b"0,0.5,"))
    refuse(command, "other settings or data")
    Path("halves.csv").write_bytes(halves)
    succeed(command)
    assert seeds == [0, 1, 1]
