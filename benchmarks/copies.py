"""How many copies of real videos are found, how many other pairs are taken for copies, and how long it takes."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cache.features import open_view
from cache.identity.fingerprints import SIDE, Fingerprint, file_key
from data_manifests import read_manifest
from data_manifests.table import write_table
from pipeline.copies.fingerprinting import take_missing_fingerprints
from pipeline.copies.matching import find_copies
from tests.recordings import reencoded

KINDS = {
    "re-encoded": {},
    "half size, coarse": {"scale": 0.5, "crf": 32},
    "a tenth trimmed": {"kept": (0.07, 0.97)},
    "half trimmed, smaller": {"kept": (0.41, 0.93), "scale": 0.7, "crf": 28},
    "at 25 frames a second": {"fps": 25},
    "slowed to 25": {"fps": 25, "same_speed": False},
}
MANY = 100_000


def copies(shared: Path, folder: Path) -> Iterator[str]:
    for name in ("ut_interaction", "jigsaws_knots"):
        manifest = read_manifest(shared / "data" / name / "manifest.csv")
        rows = []
        for number, row in enumerate(manifest.rows):
            kind, copy = list(KINDS)[number % len(KINDS)], folder / f"{name}-{number}.mp4"
            if not copy.exists():
                reencoded(manifest.video_path(row), copy, **KINDS[kind])
            rows += [(manifest.video_path(row), "original", number), (copy, kind, number)]
        write_table(folder / "manifest.csv", ["video", "label", "group"], rows)
        view, started = open_view(folder / "manifest.csv", folder / "cache"), time.perf_counter()
        take_missing_fingerprints(view, view.manifest.rows)
        by_key = {file_key(view.sources.known[row.id]): row for row in view.manifest.rows}
        pairs = find_copies(sorted(by_key), view.cache.fingerprints.read)
        pairs = [(by_key[each.first], by_key[each.second]) for each in pairs]
        found = Counter(row.label for pair in pairs if pair[0].group == pair[1].group for row in pair)
        made = Counter(row.label for row in view.manifest.rows)
        shares = ", ".join(f"{kind} {found[kind]} of {made[kind]}" for kind in KINDS)
        false = [(first.id, second.id) for first, second in pairs if first.group != second.group]
        yield f"{name}: {shares}; false pairs: {false}; {time.perf_counter() - started:.0f} s with the decoding"
    for camera in ("its own scene", "one fixed camera"):
        yield f"{MANY:,} drawn fingerprints of 4 s, each with {camera}: {_many(camera == 'one fixed camera')}"


def _many(is_fixed: bool, planted: int = 500) -> str:
    rng, frames = np.random.default_rng(0), 100
    thumbnails = np.empty((MANY, frames, SIDE * SIDE), np.uint8)
    shapes, scene = rng.normal(0, 3, (12, SIDE * SIDE)), rng.uniform(60, 190, SIDE * SIDE)
    for each in thumbnails:
        ground = scene if is_fixed else rng.uniform(60, 190, SIDE * SIDE)
        walk = rng.normal(0, 1, 12) + rng.normal(0, 0.1, (frames, 12)).cumsum(axis=0)
        each[:] = (ground + walk @ shapes).clip(2, 253)

    def read(key: str) -> Fingerprint:
        shown = thumbnails[int(key) % MANY]
        if int(key) >= MANY:
            shown = shown[17:] + np.random.default_rng(int(key)).integers(0, 3, shown[17:].shape, np.uint8) - 1
        return Fingerprint(np.arange(len(shown)) / 25, shown, len(shown) / 25, 1 / 25)

    started, linked = time.perf_counter(), DisjointSet(range(MANY + planted))
    for each in find_copies(list(map(str, linked)), read):
        linked.merge(int(each.first), int(each.second))
    found = sum(linked.connected(number, MANY + number) for number in range(planted))
    false = MANY + planted - linked.n_subsets - found
    return f"{found} of {planted} copies found, {false} false, in {time.perf_counter() - started:.0f} s"
