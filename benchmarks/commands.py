"""How long the commands take when they have nothing to compute."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import command, manifest_of, seeded_or_real_weights
from cache.identity.digests import SETTLE_SECONDS
from cache.store import Cache
from cache.view import CacheView
from data_manifests import read_manifest
from pipeline.extractors import I3D
from pipeline.stages import plan_stages

VIDEOS = 10_000


def startup(shared: Path, folder: Path) -> Iterator[str]:
    for program in ("pipe", "heads"):
        yield f"{program} --help: {statistics.median(command(folder, program, '--help') for _ in range(9)):.2f} s"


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
