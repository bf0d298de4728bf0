"""The label heads: an epoch from the cache against one end to end, memory, and accuracy on UT-Interaction."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.measuring import peak_megabytes, seconds, seeded_or_real_weights
from cache.store import Cache
from cache.view import CacheView
from data_manifests import Manifest, read_manifest
from data_manifests.importers import write_manifest
from data_manifests.table import write_table
from heads.data.examples import batches
from heads.experiment import train
from heads.runs.evaluation import held_out_examples
from heads.runs.model import Model
from pipeline.extraction import extract
from pipeline.extractors import Flow, Maps

SEEDS = (0, 1)
VARIANTS = {"pool": {}, "dfwsgar": {}, "flaming": {}, "flaming without flow": {"flow_loss": "off"}}


def epoch(shared: Path, folder: Path) -> Iterator[str]:
    """An epoch's time is the difference between two whole runs."""
    write_manifest(shared / "data" / "volleyball", folder / "volleyball.csv")
    clips = read_manifest(shared / "data" / "ut_interaction" / "manifest.csv")
    for name, manifest, preset in [
        ("Volleyball preset, 5 clips of 5 frames at 720p", read_manifest(folder / "volleyball.csv"), "volleyball"),
        ("defaults, 8 clips of 9 frames at 360x640", Manifest(clips.path, clips.rows[:8]), None),
    ]:
        view = CacheView(manifest, Cache(folder / "feature_cache"))
        extract(view, {"resnet18": Maps.configure({}, preset), "flow": Flow.configure({"model": "dis"}, preset)})

        def run(view: CacheView = view, preset: str | None = preset, **options: object) -> float:
            return seconds(
                lambda: train(view, "flaming", "resnet18", runs_folder=folder, preset=preset, options=options)
            )

        run(epochs=1)  # imports
        cached = (run(epochs=21) - run(epochs=1)) / 20
        plain = run(epochs=1, finetune=True, precision="exact") - run(epochs=0, finetune=True)
        tuned = run(epochs=1, finetune=True) - run(epochs=0, finetune=True)
        yield f"{name}: cached {cached:.2f} s against {plain:.1f} s, {plain / cached:.0f}x; --finetune {tuned:.1f} s"


def training_memory(shared: Path, folder: Path) -> Iterator[str]:
    view, peaks = _interactions(shared, folder), []
    extract(view, {"resnet18": Maps(), "flow": Flow(model="dis")})
    for clips in (12, 120):
        rows = [(view.manifest.video_path(row), row.label, "train") for row in view.manifest.rows[:clips]]
        write_table(folder / "manifest.csv", ["video", "label", "split"], rows)
        options = ["--backbone", "resnet18", "--epochs", 240 // clips, "--cache", view.cache.root]
        peaks.append(peak_megabytes(folder, "heads", "train", "flaming", *options))
    yield f"flaming peak: {peaks[1]:.0f} MB for 120 clips, {peaks[0]:.0f} MB for 12: {peaks[1] / peaks[0]:.2f}x"


def accuracy(shared: Path, folder: Path) -> Iterator[str]:
    view, i3d = _interactions(shared, folder), Maps(model="i3d", weights=str(seeded_or_real_weights(shared, "i3d")))
    extract(view, {"resnet18": Maps(), "i3d-maps": i3d, "flow": Flow(model="dis")})
    for backbone in ("resnet18", "i3d-maps"):
        for name, options in VARIANTS.items():
            runs, times, head = [], [], name.split()[0]
            for seed in SEEDS:
                started = time.perf_counter()
                runs.append(train(view, head, backbone, runs_folder=folder, options=options, seed=seed))
                times.append(time.perf_counter() - started)
            scores = [run.metrics["test"]["mca"] for run in runs]
            line = (
                f"{backbone} {name}: test MCA {np.mean(scores):.1f} {np.round(scores, 1)}, {max(times):.0f} s at most"
            )
            if head == "flaming":
                line += (
                    f"; attention's cosine to flow {np.round([closeness_to_flow(run.path, view) for run in runs], 3)}"
                )
            yield f"{line}; epochs chosen {[run.history.chosen_epoch for run in runs]}"


@torch.no_grad()
def closeness_to_flow(run: Path, view: CacheView) -> float:
    """The mean cosine between the guided tokens' attention and the flow map, over the frames of held-out clips."""
    model, cosines = Model.load(run, "cpu"), []
    examples = held_out_examples(view, model, lambda _: False)
    for example, batch in zip(examples, batches(examples, 1, torch.device("cpu")), strict=True):
        attention = model.head.guided(model.head.encode(batch)[1]).mean(0)[0]
        flow = view.read(view.find("flow"), example.id)["magnitude"][
            example.stream.draw.pick(example.stream.steps, None)
        ]
        flow = F.adaptive_avg_pool2d(torch.from_numpy(flow).float(), attention.shape[-2:])
        cosines.append(F.cosine_similarity(attention.flatten(1), flow.flatten(1)))
    return float(torch.cat(cosines).mean())


def _interactions(shared: Path, folder: Path) -> CacheView:
    """GROUPACT_CACHE keeps the features between runs."""
    cache = Cache(os.environ.get("GROUPACT_CACHE", folder / "feature_cache"))
    return CacheView(read_manifest(shared / "data" / "ut_interaction" / "manifest.csv"), cache)
