"""Rare events in long recordings. The matches are UT-Interaction's clips, one after another, and share no people."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
import numpy as np

from benchmarks.measuring import seeded_or_real_weights
from cache.features import open_view
from cache.view import CacheView
from data_manifests import read_manifest
from data_manifests.table import write_table
from heads.experiment import evaluate, train
from pipeline.extraction import extract
from pipeline.extractors import I3D
from pipeline.importing import import_features

MATCHES, FPS, WIDTH, HEIGHT = 6, 30, 320, 240
ROWS_A_SECOND = 2.5
UNSEEN = [(0, 1), (2, 3), (4, 5)]  # in turn

Clips = list[tuple[float, float, str, bool]]  # start, end, label, and whether it is mirrored


def events(shared: Path, folder: Path) -> Iterator[str]:
    clips = write_matches(shared, folder)
    view = open_view(folder / "manifest.csv", folder / "cache")
    extract(view, {"i3d": I3D(weights=str(seeded_or_real_weights(shared, "i3d")))})
    for head in ("per-row", "auto"):
        yield each_class_as_the_event(view, clips, head)


def each_class_as_the_event(view: CacheView, clips: Sequence[Clips], head: str) -> str:
    counts = []
    labels = sorted({label for _, _, label, _ in clips[0]})
    for label, unseen in itertools.product(labels, UNSEEN):
        annotated, new = (_with_rare(view, clips, label, unseen, is_new) for is_new in (False, True))
        run = train(annotated, head, "rows", runs_folder=view.manifest.path.parent / "runs", report=False)
        test = evaluate(run.path, new)["test"]
        counts.append([test["events_found"], test["events_missed"], test["false_alarms"]])
    found, missed, false = np.sum(counts, axis=0)
    by_label = dict(zip(labels, np.reshape(counts, (len(labels), -1, 3)).sum(axis=1).tolist(), strict=True))
    shares = f"recall {found / (found + missed):.0%}, precision {found / max(1, found + false):.0%}"
    return f"{head}: {shares}; found, missed and false: {by_label}"


def write_matches(shared: Path, folder: Path) -> list[Clips]:
    """Each has its clips twice, once mirrored."""
    source = read_manifest(shared / "data" / "ut_interaction" / "manifest.csv")
    rng = np.random.default_rng(0)
    matches = []
    for match in range(MATCHES):
        own = [
            (row, mirrored) for row in source.rows if int(row.group) % MATCHES == match for mirrored in (False, True)
        ]
        clips, frames = [], 0
        with av.open(str(folder / f"match{match}.mp4"), "w") as container:
            stream = container.add_stream(
                "libx264", FPS, {"preset": "veryfast", "crf": "20"}, width=WIDTH, height=HEIGHT
            )
            for row, mirrored in (own[place] for place in rng.permutation(len(own))):
                first = frames
                with av.open(str(source.video_path(row))) as clip:
                    for frame in clip.decode(video=0):
                        pixels = frame.to_ndarray(width=WIDTH, height=HEIGHT, format="rgb24")
                        shown = pixels[:, ::-1].copy() if mirrored else pixels
                        container.mux(stream.encode(av.VideoFrame.from_ndarray(shown, "rgb24")))
                        frames += 1
                clips.append((first / FPS, frames / FPS, row.label, mirrored))
            container.mux(stream.encode())
        matches.append(clips)
    write_table(folder / "manifest.csv", ["video"], [[f"match{match}.mp4"] for match in range(MATCHES)])
    return matches


def _with_rare(view: CacheView, clips: Sequence[Clips], label: str, unseen: Sequence[int], is_new: bool) -> CacheView:
    """Without the rows of this label's mirrored clips, it is about a tenth of the time. One extraction serves all."""
    folder = view.manifest.path.parent / f"{label}-{unseen[0]}-{'new' if is_new else 'annotated'}"
    folder.mkdir(exist_ok=True)
    arrays = {}
    for match in (each for each in range(MATCHES) if (each in unseen) == is_new):
        entry = view.read(view.require("i3d"), f"match{match}")
        places = np.searchsorted([end for _, end, _, _ in clips[match]], entry["times"].mean(axis=1))
        kept = np.array([clips[match][place][2:] != (label, True) for place in places])
        arrays[f"match{match}"], places = entry["features"][kept], places[kept]
        own = [np.flatnonzero(places == place) for place in np.unique(places) if clips[match][place][2] == label]
        spans = [(rows[0] / ROWS_A_SECOND, (rows[-1] + 1) / ROWS_A_SECOND, label) for rows in own]
        write_table(folder / f"match{match}.csv", ["start", "end", "label"], spans)
    write_table(folder / "manifest.csv", ["id", "segments"], [[id, f"{id}.csv"] for id in arrays])
    np.savez(folder / "rows.npz", **arrays)
    rare = open_view(folder / "manifest.csv", folder / "cache")
    import_features(rare, "rows", folder / "rows.npz", fps=ROWS_A_SECOND)
    return rare
