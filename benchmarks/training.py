"""Every head's epoch at its defaults, and prediction, on random features of the usual sizes."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measuring import best_convolution_rate, command, seconds, whole_command
from benchmarks.rows import Row
from cache.features import open_view
from cache.recipe import Recipe
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests.table import write_table
from heads.experiment import train
from heads.prediction import predict
from heads.training import steps
from pipeline.hardware.devices import pick_device, pick_dtype

VIDEOS, CLIPS, SECONDS = 24, 150, 60
BACKBONES = dict.fromkeys(["goat", "usdl", "core", "tsa", "action-net", "mstcn", "asformer", "asrf", "sstda"], "clips")
BACKBONES |= {"flaming": "maps", "dfwsgar": "maps", "formation": "patches"}
CORRECTING = ("goat", "usdl", "core", "tsa", "action-net", "flaming", "dfwsgar")


def heads(shared: Path, folder: Path) -> Iterator[Row]:
    """The baseline is the same head as research code trains it: in float32, one video a step, with every row."""
    view, device = _data_set(folder), pick_device(None)
    rates = {each: best_convolution_rate(device, pick_dtype(device, each)) for each in ("fast", "exact")}
    for head, backbone in BACKBONES.items():
        plain = {"precision": "exact", "batch_size": 1} | (
            {"stride": 1} if head in ("mstcn", "asformer", "asrf", "sstda") else {}
        )
        ours, flops, precision = _epoch(view, head, {}, folder)
        whole, peak = whole_command(
            folder, "heads", "train", head, "--backbone", backbone, "--epochs", 1, "--out", head
        )
        share = f"{flops / ours / rates[precision]:.0%} of {rates[precision] / 1e9:.0f} GFLOP/s"
        work = f"`{head}` epoch (a whole command with one epoch: {whole:.1f} s)"
        yield Row(work, ours, None, "plain settings", _epoch(view, head, plain, folder)[0], share, peak)
    for head in ("goat", "flaming", "mstcn"):
        bare = f"import safetensors.torch; safetensors.torch.load_file('{head}/model.safetensors')"
        turns = [
            (*whole_command(folder, "heads", "predict", head, "0.mp4"), command(folder, "python", "-c", bare))
            for _ in range(3)
        ]
        whole, peak, floor = map(statistics.median, zip(*turns, strict=True))
        ours = seconds(lambda: predict(folder / head, folder / "0.mp4", cache=view.cache.root))  # noqa: B023
        yield Row(
            f"`{head}` predicting a cached video", ours, whole, "importing torch and reading the head", floor, "", peak
        )


def _epoch(view: CacheView, head: str, options: dict, folder: Path) -> tuple[float, float, str]:
    """The last epoch's seconds, the first's FLOP, and the precision. The trainer's own epoch is timed from outside."""
    epoch, times, counter = steps.Stepper.epoch, [], FlopCounterMode(display=False)

    def timed(stepper: steps.Stepper, *arguments: object) -> float:
        started = time.perf_counter()
        with torch.enable_grad() if times or options else counter:
            loss = epoch(stepper, *arguments)
        times.append(time.perf_counter() - started)
        return loss

    steps.Stepper.epoch = timed
    own = {"epochs": 2, "trust": 1} if head in CORRECTING else {"epochs": 2}  # so that there are no trial networks
    try:
        run = train(view, head, BACKBONES[head], runs_folder=folder, options=options | own, report=False)
    finally:
        steps.Stepper.epoch = epoch
    return times[-1], counter.get_total_flops(), run.description.options["precision"]


def _data_set(folder: Path) -> CacheView:
    """Videos of a minute, with actions of ten seconds. The files only give each row an identity."""
    rng, shapes = np.random.default_rng(0), '[{"points": [[1, 1], [8, 2], [4, 9]]}]'
    write_table(
        folder / "parts.csv", ["start", "end", "label"], [(at, at + 10, at % 30) for at in range(0, SECONDS, 10)]
    )
    (folder / "0.json").write_text(f'{{"shapes": {shapes}, "imageWidth": 10, "imageHeight": 10}}')
    rows = [(f"{n}.mp4", n, f"class{n % 4}", "parts.csv", "0.json", "train") for n in range(VIDEOS)]
    for video, *_ in rows:
        (folder / video).write_text(video)
    write_table(folder / "manifest.csv", ["video", "score", "label", "segments", "polygons", "split"], rows)
    view = open_view(folder / "manifest.csv", folder / "feature_cache")
    people = {"boxes": rng.random((SECONDS, 8, 4), np.float32), "valid": np.ones((SECONDS, 8), bool)}
    for name, main, shape, others in [
        ("clips", "features", (CLIPS, 1024), {}),
        ("actors", "features", (SECONDS, 8, 1056), people),
        ("maps", "maps", (18, 512, 12, 20), {}),
        ("flow", "magnitude", (18, 90, 160), {}),
        ("patches", "patches", (1, 32, 32, 1056), {"frame": np.array([0])}),
    ]:
        view.cache.register(features := FeatureSet(name, Recipe(f"random {name}", 1, {})))
        times = np.add.outer(np.arange(shape[0]), [0, 1]) * SECONDS / shape[0]
        for source in view.sources.known.values():
            writer = view.cache.writer(features.recipe, source)
            writer.append({main: rng.random(shape, np.float32).astype(np.float16), **others, "times": times})
            writer.commit()
    return view
