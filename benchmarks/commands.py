"""How long the commands take when they have nothing to compute."""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import command, manifest_of, seeded_or_real_weights
from cache.digests import SETTLE_SECONDS
from cache.store import Cache
from cache.view import CacheView
from data_manifests import read_manifest
from data_manifests.table import write_table
from pipeline.extractors import I3D
from pipeline.stages import plan_stages

VIDEOS = 10_000


def startup(shared: Path, folder: Path) -> Iterator[str]:
    for program in ("pipe", "heads"):
        yield f"{program} --help: {statistics.median(command(folder, program, '--help') for _ in range(9)):.2f} s"


def prediction(shared: Path, folder: Path) -> Iterator[str]:
    """Against a process that only imports torch and reads the head's tensors. The two take turns."""
    videos = sorted((shared / "data" / "ut_interaction" / "set1").iterdir())[:12]
    rows = [(os.path.relpath(video, folder), number, f"class{number % 2}") for number, video in enumerate(videos)]
    write_table(folder / "manifest.csv", ["video", "score", "label"], rows)
    command(
        folder,
        "pipe",
        "extract",
        "i3d",
        "actors",
        "--clips",
        4,
        "--set",
        f"i3d.weights={seeded_or_real_weights(shared, 'i3d')}",
    )
    command(folder, "pipe", "extract-maps")
    for head, backbone in (("goat", "i3d"), ("dfwsgar", "resnet18")):
        command(folder, "heads", "train", head, "--backbone", backbone, "--epochs", 1, "--out", head)
        bare = f"import safetensors.torch; safetensors.torch.load_file('{head}/model.safetensors')"
        turns = [
            (command(folder, "heads", "predict", head, videos[0]), command(folder, "python", "-c", bare))
            for _ in range(7)
        ]
        ours, floor = map(statistics.median, zip(*turns, strict=True))
        yield f"{head}, one cached video: {ours:.2f} s; torch and the tensors {floor:.2f} s; {ours / floor:.2f}x"


def rerun(shared: Path, folder: Path) -> Iterator[str]:
    """The entries are empty stand-ins, since a rerun looks only at their names."""
    weights, videos = seeded_or_real_weights(shared, "i3d"), []
    for number in range(VIDEOS):
        videos.append(folder / f"match{number // 100}" / f"{number}.mp4")
        videos[-1].parent.mkdir(exist_ok=True)
        videos[-1].write_bytes(number.to_bytes(4) * 4000)
    time.sleep(SETTLE_SECONDS)
    view = CacheView(read_manifest(manifest_of(folder, videos)), Cache(folder / "feature_cache"))
    (stage,) = plan_stages({"i3d": I3D(weights=str(weights))}, view)
    for source in view.sources.known.values():
        path = view.cache.entry_path(stage.features.recipe, source)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for arguments in (["extract-i3d", "--weights", weights], ["status"]):
        took = statistics.median(command(folder, "pipe", *arguments) for _ in range(5))
        yield f"pipe {arguments[0]}, {VIDEOS:,} videos already done: {took:.2f} s"
