"""`pipe search`."""

import json
from pathlib import Path

import numpy as np

from data_manifests import InputError
from data_manifests.annotations import read_segments
from pipeline.extractors import Clips
from tests.imported import import_rows
from tests.support import refuse, succeed, unavailable, write_manifest


def found(arguments):
    return json.loads(succeed(f"pipe search {arguments} --json").stdout)


def test_an_example_finds_each_like_moment_once_and_not_itself():
    features = np.random.default_rng(0).normal(50, 1, (3, 500, 16))
    for video, second in [(0, 10), (0, 60), (2, 30)]:
        features[video, 5 * second : 5 * second + 20, :4] += 4
    import_rows(features, {}, options="--fps 5")
    results = found("--like v0@12 --top 5")
    assert sorted((each["id"], round(each["start"] / 2), round(each["end"] / 2)) for each in results[:2]) == [
        ("v0", 30, 32),
        ("v2", 15, 17),
    ]
    assert results[2]["similarity"] < results[1]["similarity"] / 2
    succeed("pipe search --like v0@0:12 --top 2 --out hits.eaf")
    assert [len(read_segments(Path(f"hits-v{video}.eaf"))) for video in (0, 2)] == [1, 1]

    refuse("pipe search --like v0@500", "from 0 to 100 s only")
    refuse("pipe search --like v9", "no row with the id")
    refuse("pipe search", "either some words")
    refuse("pipe search goal", "Add --extract")
    refuse("pipe search goal --backbone own", "knows no words")
    refuse("pipe search --like v0 --out manifest.csv", "will not be overwritten")


def test_words_find_real_clips(shared, monkeypatch):
    smaller = Clips(model="hf:microsoft/xclip-base-patch32", window=8, stride=6, hop=50)
    monkeypatch.setattr("pipeline.search.features.EXTRACTOR", smaller)
    try:
        smaller.weight_files()
    except InputError as error:
        unavailable(str(error))
    folder = shared / "data" / "ut_interaction" / "set1"
    hug, kick = (sorted(folder.glob(f"*_{number}.avi"))[:2] for number in (1, 2))
    write_manifest("manifest.csv", "video", *map(str, hug + kick))
    results = found("'people hugging' --extract --top 2 --cut clips --sheet sheet.png")
    assert {Path(each["video"]) for each in results} == set(hug)
    assert len(list(Path("clips").glob("[12]_*people_hugging.mp4"))) == 2 and Path("sheet.png").exists()
