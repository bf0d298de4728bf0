"""`pipe status`, `verify` and `prune`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from cache.store import Cache
from cache.view import CacheView
from heads.prediction.videos import rows_named
from pipeline.extraction import run_stages
from pipeline.stages import restore_stage
from tests.support import refuse, run, succeed, view_of, write_manifest, write_numbered

FLOW = "pipe extract-flow --model dis --size 32x32 --frames 2"


@pytest.fixture(autouse=True)
def extracted(in_empty_folder):
    for number, name in enumerate("abcd"):
        write_numbered(f"{name}.mp4", shade=40 * number)
    write_manifest("manifest.csv", "video", "a.mp4", "b.mp4", "c.mp4", "d.mp4")
    succeed(FLOW)


def entry(id, name="flow", manifest="manifest.csv"):
    view = view_of(manifest)
    return view.cache.entry_path(view.find(name).recipe, view.sources_of(view.find(name))[id])


def flip(path):
    data = bytearray(path.read_bytes())
    data[data.index(view_of().read(view_of().find("flow"), "a")["times"].tobytes()) + 3] ^= 1
    path.write_bytes(data)


def test_status_says_why_each_entry_is_missing_or_stale(monkeypatch):
    write_numbered("b.mp4", shade=7)
    Path("broken.mp4").write_text("no video")
    write_manifest("manifest.csv", "video,end", "a.mp4,", "broken.mp4,")
    run(FLOW)
    write_numbered("new.mp4", shade=9)
    flip(entry("a"))
    write_manifest(
        "manifest.csv", "video,end", "a.mp4,", "b.mp4,", "c.mp4,1", "d.mp4,", "new.mp4,", "gone.mp4,", "broken.mp4,"
    )
    run("pipe verify")
    (line,) = json.loads(succeed("pipe status --json").stdout)
    reasons = {id: reason for reason, ids in line["reasons"].items() for id in ids}
    expected = {"a": "damaged", "b": "the video has changed", "c": "start, end or fps", "new": "not extracted yet"}
    for id, phrase in (expected | {"gone": "cannot be found", "broken": "cannot be decoded"}).items():
        assert phrase in reasons[id]
    assert (line["done"], line["stale"]) == (1, None)
    monkeypatch.setattr("pipeline.extractors.Flow.version", 99)
    assert "computes differently" in succeed("pipe status").stdout


def test_verify_finds_a_flipped_bit_until_the_entry_is_made_again():
    assert "4 sound, 0 damaged" in succeed("pipe verify").stdout
    sound = entry("b").read_bytes()
    flip(entry("b"))
    for _ in range(2):
        assert (
            "3 sound, 1 damaged; make them again with `pipe extract-flow"
            in refuse("pipe verify flow", "row 3 (b)", status=1).stdout
        )
    succeed(FLOW)
    assert entry("b").read_bytes() == sound and "4 sound" in succeed("pipe verify").stdout
    refuse("pipe verify --cache empty", "nothing was checked")


def test_prune_asks_and_takes_only_this_manifests_entries_of_that_recipe():
    succeed(f"{FLOW} --frames 3 --name other")
    write_numbered("elsewhere/e.mp4", shade=5)
    shutil.copy("a.mp4", "elsewhere/renamed.mp4")
    write_manifest("elsewhere/manifest.csv", "video", "renamed.mp4", "e.mp4")
    succeed(f"{FLOW} --manifest elsewhere/manifest.csv")
    going, folder = {entry(id) for id in "bcd"}, entry("a").parent
    write_numbered("d.mp4", shade=3)  # its entry is now stale
    old, fresh = (folder / f"{entry('b').name}.{digit * 12}.tmp" for digit in "ab")
    for path in (old, fresh, folder / "notes.txt", folder / f"{entry('b').name}.bak"):
        path.touch()
    os.utime(old, (0, 0))
    before = {path for path in Path("feature_cache").rglob("*") if "digests" not in path.parts}

    shown = refuse("pipe prune flow", "Nothing was deleted").stdout
    assert "3 entries will go" in shown and "1 of them" in shown and "1 stay, because" in shown and "elsewhere" in shown
    assert all(path.exists() for path in before)
    succeed("pipe prune flow --yes")
    assert {path for path in before if not path.exists()} == going | {old}
    succeed("pipe prune flow --yes --shared")
    assert [path.name for path in folder.glob("*.h5")] == [entry("e", manifest="elsewhere/manifest.csv").name]


def test_prune_keeps_an_identical_copy_of_the_data_set_and_imports_unless_told():
    shutil.copytree(".", "../copy" + Path.cwd().name, ignore=shutil.ignore_patterns("feature_cache"))
    other = f"--manifest ../copy{Path.cwd().name}/manifest.csv"
    succeed(f"{FLOW} {other}")
    assert "0 entries will go" in succeed("pipe prune flow --yes").stdout

    np.savez("theirs.npz", **{id: np.full((2, 3), number) for number, id in enumerate("abcd")})
    succeed("pipe import theirs theirs.npz")
    write_manifest("two.csv", "video", "a.mp4", "b.mp4")
    succeed("pipe import theirs theirs.npz --manifest two.csv")
    refuse("pipe prune theirs --yes", "--imports")
    assert "Deleted 2 entries" in succeed("pipe prune theirs --yes --imports").stdout
    assert "2 sound" in succeed("pipe verify theirs --manifest two.csv").stdout


def test_superseded_imports_and_the_entries_of_predictions_can_be_pruned():
    for value in (0, 10):
        np.savez("theirs.npz", **{id: np.full((2, 3), value + number) for number, id in enumerate("abcd")})
        succeed("pipe import theirs theirs.npz")
    named = rows_named([write_numbered("new.mp4", shade=7)], [], {})
    run_stages(CacheView(named, Cache("feature_cache")), [restore_stage(view_of().find("flow"))])
    assert "1 of them are used by no manifest" in refuse("pipe prune flow", "Nothing was deleted").stdout
    assert "8 entries will go" in refuse("pipe prune theirs --imports", "Nothing was deleted").stdout

    assert "Deleted 5 entries" in succeed("pipe prune --unused --yes --manifest absent.csv").stdout
    assert len(list(Path("feature_cache").rglob("*.h5"))) == 8
    assert succeed("pipe verify").stdout.count("4 sound") == 2
