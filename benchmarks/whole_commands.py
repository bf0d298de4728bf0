"""Whole commands: on CPUs with fewer instructions, beside each other, and for a first answer."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.measuring import command, long_video, manifest_of, seconds, seeded_or_real_weights
from data_manifests.table import write_table

LIMITS = {"AVX2 with VNNI": "AVX2_VNNI", "AVX2": "AVX2"}


def instructions(shared: Path, folder: Path) -> Iterator[str]:
    manifest_of(folder, [long_video(shared)])
    extract = ("pipe", "extract-i3d", "--weights", seeded_or_real_weights(shared, "i3d"), "--precision")
    for name, limit in LIMITS.items():
        shutil.rmtree(folder / "feature_cache", ignore_errors=True)
        with patch.dict(os.environ, ONEDNN_MAX_CPU_ISA=limit, ATEN_CPU_CAPABILITY="avx2"):
            exact, fast = (command(folder, *extract, each, "--name", each) for each in ("exact", "fast"))
        yield f"{name}, 347 clips: exact {exact:.1f} s, fast {fast:.1f} s, {exact / fast:.2f}x"


def sharing(shared: Path, folder: Path) -> Iterator[str]:
    _import_random(folder, 200, 60, 1024)
    usdl = ("heads", "train", "usdl", "--backbone", "own", "--set", "trust=1", "--epochs", "25", "--no-report")
    alone = command(folder, *usdl)
    with ThreadPoolExecutor(2) as pool:
        together = seconds(lambda: list(pool.map(lambda name: command(folder, *usdl, "--out", name), "ab")))
    yield f"usdl: {alone:.1f} s alone, {together:.1f} s for two at once, {together / alone:.2f}x"
    parallel = command(folder, *usdl, "--seeds", "6")
    yield f"six seeds in one command: {parallel:.1f} s, {parallel / alone:.2f}x one"


def many_videos(shared: Path, folder: Path) -> Iterator[str]:
    _import_random(folder, 5000, 9, 1024)
    before = sum(psutil.Process().cpu_times()[2:4])
    wall = command(folder, "heads", "train", "pool", "--backbone", "own")
    yield f"pool, 5,000 clips: {wall:.1f} s, {sum(psutil.Process().cpu_times()[2:4]) - before:.1f} CPU-seconds"


def first_answer(shared: Path, folder: Path) -> Iterator[str]:
    clips = sorted((shared / "data" / "ut_interaction" / "set1").iterdir())[:8]
    write_table(folder / "manifest.csv", ["video", "score"], [(clip, place) for place, clip in enumerate(clips)])
    command(folder, "pipe", "extract-i3d", "--weights", seeded_or_real_weights(shared, "i3d"))
    command(folder, "pipe", "extract-actors")
    for name, guide in {"actors": "group", "clips": "self"}.items():
        command(folder, "heads", "train", "goat", "--backbone", "i3d", "--guide", guide, "--out", name, "--no-report")
        took = command(folder, "heads", "predict", name, long_video(shared), "--end", "10", "--cache", f"for-{name}")
        yield f"goat guided by {name}, 10 s of new video: {took:.1f} s"


def _import_random(folder: Path, videos: int, rows: int, width: int) -> None:
    rng = np.random.default_rng(0)
    np.savez(folder / "own.npz", **{str(id): rng.normal(size=(rows, width)).astype("f2") for id in range(videos)})
    write_table(folder / "manifest.csv", ["id", "score", "label"], [(id, id % 97, id % 10) for id in range(videos)])
    command(folder, "pipe", "import", "own", "own.npz")
