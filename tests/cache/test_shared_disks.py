"""Other writers' files, NFS's stale handles, and what macOS leaves on exFAT and SMB."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from cache import files, store
from data_manifests import read_manifest
from tests.scenes import GRID
from tests.support import succeed, view_of, write_numbered

WRITER = """
import pathlib, sys, cache.files
with cache.files.atomic_path(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_bytes(pathlib.Path(sys.argv[1]).read_bytes())
    print(temporary, flush=True)
    sys.stdin.read()
"""


def halfway_writer(path):
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return process, Path(process.stdout.readline().decode().strip())


def test_a_live_writer_keeps_its_temporary_file_and_a_dead_one_does_not(scenes):
    entry = next(Path("feature_cache/entries").glob("*/*.h5"))
    (live, its_file), (dead, left_over) = halfway_writer(entry), halfway_writer(entry)
    dead.kill()
    dead.communicate()
    entry.with_suffix(".failed").touch()
    succeed(f"pipe extract grid {GRID}")
    assert its_file.exists() and not left_over.exists()
    succeed("pipe prune grid --yes")
    live.communicate()
    assert live.returncode == 0 and list(entry.parent.iterdir()) == [entry]


def test_another_host_keeps_its_temporary_file_for_a_day():
    names = ["a.json.00000000-4000000-0123456789ab.tmp", "a.json.0123456789ab.tmp", "mine.tmp"]
    for name in names:
        Path(name).touch()
    files.write_json(Path("a.json"), 1)
    assert sorted(files.file_names(Path())) == ["a.json", *names]
    for name in names:
        os.utime(name, (0, 0))
    files.write_json(Path("a.json"), 2)
    assert sorted(files.file_names(Path())) == ["a.json", "mine.tmp"]


def test_a_file_that_another_host_replaces_during_a_read_is_read_again(scenes, monkeypatch):
    def stale_once(read):
        struck = set()

        def reading(path, *arguments, **named):
            if "feature_cache" in path.parts and path not in struck:
                struck.add(path)
                raise OSError(errno.ESTALE, "Stale file handle")
            return read(path, *arguments, **named)

        return reading

    monkeypatch.setattr(Path, "read_text", stale_once(Path.read_text))
    monkeypatch.setattr(store, "read_entry", stale_once(store.read_entry))
    assert "Wrote 27 files" in succeed("pipe export grid --out arrays").stdout


def test_the_files_that_macos_adds_change_nothing(scenes):
    np.savez("theirs.npz", **{str(number): np.full((2, 3), number) for number in range(27)})
    succeed("pipe import theirs theirs.npz --fps 1")
    Path("run").mkdir()
    before = succeed("pipe status").stdout
    for path in list(Path().rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X\xff")
        if path.is_dir():
            (path / ".DS_Store").write_bytes(b"\x00\x00\x00\x01Bud1")
    assert succeed("pipe status").stdout == before
    assert "0 computed" in succeed(f"pipe extract grid {GRID}").stdout
    assert "Skipped" not in succeed("pipe manifest videos --out listed.csv").stderr
    assert len(read_manifest("listed.csv").rows) == 27
    for command in ("pipe verify", "pipe pack grid theirs --out pack", "pipe prune theirs --imports --yes"):
        succeed(command)
    Path("videos").rename("elsewhere")
    succeed("heads train ridge --backbone grid --out run")
    assert not view_of().missing(view_of().find("grid"), view_of().manifest.rows)


def test_a_manifest_lists_raw_streams_passes_over_bad_links_and_counts_what_it_skips():
    for name in ("a.mp4", "b.h264", "deeper/c.mp4"):
        write_numbered(f"videos/{name}", 2)
    for name in ("notes.txt", "deeper/more.TXT", "clip.xyz"):
        Path("videos", name).touch()
    for link, target in {"self": "self", "ping.mp4": "pong", "pong": "ping.mp4", "gone.mp4": "x", "up": ".."}.items():
        Path("videos/deeper", link).symlink_to(target)
    notes = succeed("pipe manifest videos").stderr
    assert [row.id for row in read_manifest("manifest.csv").rows] == ["videos/a", "videos/b", "videos/deeper/c"]
    assert "3 files not named like a video: 2 .txt, 1 .xyz" in notes and "4 paths that cannot be read" in notes
