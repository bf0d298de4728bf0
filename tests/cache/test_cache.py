"""The cache's seven promises, in order, then status and export."""

import json
import os
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from cache import entry, files
from cache.identity import digests
from cache.recipe import Recipe, Source
from cache.store import Cache, DamagedEntry, FeatureSet
from pipeline.extraction import extract
from pipeline.extractors import Maps
from pipeline.stages import is_of_unknown_origin, plan_stages
from tests.support import (
    Numbers,
    finish,
    numbered_frame,
    refuse,
    run,
    start,
    succeed,
    view_of,
    write_manifest,
    write_numbered,
)

FLOW = "pipe extract-flow --size 48x160 --model dis"
SAMPLE, SOURCE = FeatureSet("sample", Recipe("sample", 1, {})), Source("digest")


def data_set(folder=".", videos=3, first_shade=0, frames=30):
    for number in range(videos):
        write_numbered(f"{folder}/{number}.mp4", frames, shade=first_shade + 8 * number)
    return write_manifest(f"{folder}/manifest.csv", "video", *(f"{number}.mp4" for number in range(videos)))


def computed(**options):
    return extract(view_of(), {"numbers": Numbers(**options)}).stages[0].computed


def shades(view):
    return [int(view.read(view.find("numbers"), row.id)["shade"][0]) for row in view.manifest.rows]


def entries():
    return sorted(Path("feature_cache/entries").glob("*/*.h5"))


def stored(rows=50):
    cache, rng = Cache("feature_cache"), np.random.default_rng(0)
    arrays = {"features": rng.normal(size=(rows, 16)).astype(np.float16), "times": rng.normal(size=(rows, 2))}
    writer = cache.writer(SAMPLE.recipe, SOURCE)
    writer.append(arrays)
    writer.commit()
    return cache, arrays


def test_1_the_same_command_computes_nothing_and_imports_no_network():
    data_set()
    assert "3 computed" in succeed(FLOW).stdout
    status, output = finish(start(FLOW + " --workers 3 --batch-size 5", "import sys; sys.modules['torch'] = None"))
    assert (status, output.partition(": ")[2]) == (0, "0 computed, 3 already in the cache\n")


def test_1_moving_touching_relabelling_and_renaming_compute_nothing():
    data_set()
    assert computed() == 3
    Path("moved").mkdir()
    Path("0.mp4").rename("moved/other.mp4")
    os.utime("1.mp4")
    write_manifest("manifest.csv", "video,label", "moved/other.mp4,a", "1.mp4,b", "2.mp4,c")
    assert computed() == 0
    assert extract(view_of(), {"mine": Numbers()}).stages[0].computed == 0


def test_1_a_changed_setting_part_or_version_is_computed_again(monkeypatch):
    data_set()
    assert [computed(), computed(hop=5), computed(precision="exact"), computed(fps="25.0")] == [3, 3, 3, 0]
    write_manifest("manifest.csv", "video,end", "0.mp4,0.5", "1.mp4,")
    assert computed() == 1
    monkeypatch.setattr(Numbers, "version", 2)
    assert computed() == 2


def test_1_a_file_is_hashed_once_and_again_when_it_changes_behind_its_size_and_mtime(monkeypatch):
    monkeypatch.setattr(digests, "SETTLE_SECONDS", 0.02)
    reads, file_digest = [], digests._file_digest
    monkeypatch.setattr(digests, "_file_digest", lambda path, how: reads.append(path.name) or file_digest(path, how))
    Path("frames").mkdir()
    for number in range(3):
        Image.fromarray(numbered_frame(number, shade=10)).save(f"frames/{number}.bmp")
    write_manifest("manifest.csv", "video", "frames")
    time.sleep(0.05)
    assert [computed(), computed(), len(reads)] == [1, 0, 3]

    before = Path("frames/0.bmp").stat()
    Image.fromarray(numbered_frame(0, shade=200)).save("frames/0.bmp")
    os.utime("frames/0.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert view_of().find("numbers") is None
    assert (computed(), shades(view_of())) == (1, [200])


def test_1_a_changed_weight_file_is_a_new_recipe(monkeypatch):
    data_set()
    monkeypatch.setattr(Numbers, "weight_files", lambda self: [Path("weights.bin")])
    counts = []
    for content in (b"first", b"other", b"first"):
        Path("weights.bin").write_bytes(content)
        counts.append(computed())
    assert counts == [3, 3, 0]


def exported(name="flow", cache="feature_cache"):
    succeed(f"pipe export {name} --cache {cache} --out {cache}-export")
    return {path.name: np.load(path).tobytes() for path in Path(f"{cache}-export").iterdir()}


def test_2_after_a_kill_the_same_command_finishes_the_job():
    data_set(videos=12, frames=100)
    command = "pipe extract-flow --model dis --frames all --size 96x320"
    process = start(command)
    while not entries() and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    finish(process)
    done = len(entries())
    assert 0 < done < 12
    Path(f"{entries()[0]}.{files._host()}-{process.pid}-0123456789ab.tmp").write_bytes(b"half an entry")

    assert f"{12 - done} computed, {done} already" in succeed(command).stdout
    assert not list(Path("feature_cache/entries").rglob("*.tmp"))
    succeed(f"{command} --cache undisturbed")
    assert exported() == exported(cache="undisturbed")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("limit", [2_000, 15_000])
def test_2_a_full_disk_leaves_no_partial_entry(limit):
    data_set()
    status, output = finish(start(FLOW, f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit},) * 2)"))
    assert (status, "cannot be written" in output, "Traceback" in output) == (2, True, False), output
    assert not list(Path("feature_cache/entries").glob("*/*"))
    assert "3 computed" in succeed(FLOW).stdout


def test_3_processes_fill_one_cache_at_once():
    data_set(videos=10)
    for status, output in [finish(process) for process in [start(FLOW) for _ in range(3)]]:
        assert status == 0, output
    succeed(f"{FLOW} --cache alone")
    assert exported() == exported(cache="alone")


def test_4_the_manifest_and_the_cache_are_enough():
    extract(view := view_of(data_set("cluster"), "cluster/cache"), {"numbers": Numbers()})
    expected = shades(view)
    shutil.copytree("cluster", "laptop", ignore=shutil.ignore_patterns("*.mp4"))
    shutil.rmtree("cluster")
    write_manifest("laptop/manifest.csv", "video,score", "2.mp4,1", "0.mp4,2")
    assert shades(view_of("laptop/manifest.csv", "laptop/cache")) == [expected[2], expected[0]]


def test_4_extraction_does_not_pass_for_done_where_it_never_saw_a_video():
    data_set()
    succeed(FLOW)
    for video in Path().glob("*.mp4"):
        video.unlink()
    assert "3 already" in succeed(FLOW).stdout
    shutil.copy("manifest.csv", "other.csv")
    refuse(f"{FLOW} --manifest other.csv", "another data set", "None of the videos")


def test_5_data_sets_with_the_same_names_are_never_confused():
    for folder, shade in [("dark", 20), ("light", 200)]:
        extract(view_of(data_set(folder, first_shade=shade)), {"numbers": Numbers()})
    assert max(shades(view_of("dark/manifest.csv"))) < 100 < min(shades(view_of("light/manifest.csv")))

    Path("light/0.mp4").unlink()  # the videos that are left tell the two records apart
    assert min(shades(view_of("light/manifest.csv"))) > 100
    data_set("third", first_shade=100)
    Path("third/0.mp4").unlink()
    assert "0" not in view_of("third/manifest.csv").sources.known

    shutil.copy("light/manifest.csv", "manifest.csv")
    listing = refuse("pipe status", "disagree", "--record KEY").stderr.splitlines()
    key = next(line.split()[0] for line in listing if "light" in line)
    assert min(shades(view_of(record=key))) > 100


def test_6_a_damaged_entry_is_named_marked_and_made_again():
    data_set()
    succeed(FLOW)
    whole, path = exported(), entries()[0]
    content = bytearray(path.read_bytes())
    content[-1000] ^= 1
    path.write_bytes(content)
    refuse("pipe export flow --out out", path.name, "is damaged", FLOW, status=1)
    assert "its entry was damaged" in succeed("pipe status").stdout
    assert "1 computed" in succeed(FLOW).stdout
    assert exported() == whole
    assert not list(Path("feature_cache").rglob("*.damaged"))


def test_6_no_flipped_bit_truncation_or_swap_gives_other_numbers():
    cache, arrays = stored()
    path = cache.entry_path(SAMPLE.recipe, SOURCE)
    whole = path.read_bytes()
    spoiled = [whole[:0], whole[:-1], whole[:-500] + bytes(500)]
    spoiled += [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
    noticed = 0
    for content in spoiled:
        path.write_bytes(content)
        try:
            np.testing.assert_equal(cache.read(SAMPLE, SOURCE), arrays)  # the flip hit padding
        except DamagedEntry:
            noticed += 1
    assert noticed > len(spoiled) / 2
    cache.entry_path(SAMPLE.recipe, Source("another")).write_bytes(whole)
    with pytest.raises(DamagedEntry, match="another video"):
        cache.read(SAMPLE, Source("another"))


def test_7_a_users_own_weights_are_of_unknown_origin_and_a_copy_of_published_ones_is_not(hub_models):
    write_numbered("a.mp4")
    write_manifest("manifest.csv", "video", "a.mp4")
    published = Maps().weight_files()[0]
    Path("copy.safetensors").write_bytes(published.read_bytes())
    Path("tuned.safetensors").write_bytes(published.read_bytes()[:-1] + b"x")
    extractors = {name: Maps(weights=f"{name}.safetensors") for name in ("copy", "tuned")} | {"hub": Maps()}
    copy, tuned, hub = (stage.features for stage in plan_stages(extractors, view_of()))
    assert [each.recipe.origin for each in (copy, tuned, hub)] == ["pretrained", "unknown", "pretrained"]
    as_in_format_1 = replace(tuned, recipe=replace(tuned.recipe, origin="pretrained"))
    assert as_in_format_1.handle == tuned.handle
    assert list(map(is_of_unknown_origin, (copy, as_in_format_1, hub))) == [False, True, False]


def test_partial_reads_are_checked_block_by_block(monkeypatch):
    monkeypatch.setattr(entry, "BLOCK_BYTES", 256)  # eight rows
    cache, arrays = stored()
    path = cache.entry_path(SAMPLE.recipe, SOURCE)
    with h5py.File(path, "r+") as file:
        file["features"][49] = 0
    for rows in (slice(3, 21), slice(8, 16), slice(5, 48, 7), slice(4, 4)):
        np.testing.assert_array_equal(cache.read(SAMPLE, SOURCE, rows=rows)["features"], arrays["features"][rows])
    with pytest.raises(DamagedEntry):
        cache.read(SAMPLE, SOURCE, rows=slice(48, 49))


def test_plain_h5py_reads_an_entry():
    data_set(videos=1)
    succeed(f"{FLOW} --vectors")
    with h5py.File(entries()[0]) as file:
        shapes = {name: array.shape for name, array in file.items()}
        assert shapes == {"magnitude": (18, 12, 40), "vectors": (18, 2, 48, 160), "times": (18, 2)}
        assert (file.attrs["format_version"], json.loads(file.attrs["recipe"])["extractor"]) == (2, "flow")


def test_a_cache_of_a_later_format_is_refused():
    data_set(videos=1)
    succeed(FLOW)
    Path("feature_cache/format.json").write_text('{"version": 99}')
    refuse(FLOW, "newer groupact")


def test_status_counts_and_an_ambiguous_name_is_never_guessed():
    data_set()
    succeed(FLOW)
    write_manifest("one.csv", "video", "0.mp4")
    succeed(f"{FLOW} --frames 4 --manifest one.csv")
    lines = sorted(json.loads(succeed("pipe status --json").stdout), key=lambda line: line["done"])
    assert [(line["name"], line["done"], line["missing"]) for line in lines] == [("flow", 1, 2), ("flow", 3, 0)]
    assert sum(line["bytes"] for line in lines) == sum(path.stat().st_size for path in entries())
    refuse("pipe export flow --out out", "covers 1 of 3 videos;  frames=4", "covers 3 of 3 videos;  frames=18")
    assert run(f"pipe export flow@{lines[0]['key'][:6]} --out out --array times").exit_code == 1
    assert np.load("out/0.npy").shape == (4, 2)


def test_export_keeps_every_id_inside_its_folder(tmp_path):
    data_set()
    write_manifest("manifest.csv", "video,id", "0.mp4,../../up", f"1.mp4,{tmp_path}/rooted", "2.mp4,match 1/é.5")
    succeed(FLOW)
    succeed("pipe export flow --out deep/er/out")
    written = list(Path().rglob("*.npy"))
    assert len(written) == 3
    assert all(path.is_relative_to("deep/er/out") for path in written)
    assert np.load("deep/er/out/match 1/é.5.npy").shape == (18, 12, 40)
    refuse("pipe export flow --out out --array colours", "magnitude, times")
    refuse("pipe export swin --out out", "no 'swin' features", "It has flow@")


def test_reading_takes_no_lock_and_keeps_no_file_open():
    fcntl = pytest.importorskip("fcntl")
    data_set()
    computed()
    view = view_of()
    with entries()[0].open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert len(shades(view)) == 3
    assert not h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)


def test_files_of_one_name_in_folders_with_spaces_and_accents_keep_their_own_features():
    names = ["day 1/000.mp4", "día 2/000.mp4", "試合 %d/000.mp4"]
    for shade, name in enumerate(names):
        write_numbered(name, shade=80 * shade)
    write_manifest("manifest.csv", "video", *names)
    assert computed() == 3
    assert shades(view_of()) == pytest.approx([0, 80, 160], abs=3)
