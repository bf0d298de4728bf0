"""Training steps at the papers' sizes, and how the segmenters' time and memory grow with a video's length."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.measuring import command, whole_command
from cache.recipe import Source
from data_manifests.table import write_table
from heads.data.examples import Example
from heads.data.joining import join_by_time, mean_features
from heads.data.loading import widths_of
from heads.data.used_rows import UsedRow
from heads.models import HEADS
from heads.training.choices import Choices
from heads.training.loop import fit
from pipeline.hardware.devices import pick_device

CLASSES = 12


def step_timer(head: str, examples: list[Example], **options: object) -> Callable[[], float]:
    """Gives the seconds for each video of one more epoch with the LOGO preset, through the trainer."""
    choices = Choices.of(head, "logo", {"epochs": 1, **options})
    settings, used = choices.settings(), [UsedRow("", "train", each.truth, None, Source("")) for each in examples]
    task = choices.head_type.task_type(used, settings)
    network = choices.head_type(settings, widths_of(examples) | {"categories": 1, "classes": CLASSES})
    network.prepare(examples)

    def measure() -> float:
        started = time.perf_counter()
        fit(network, task, examples, [], settings, 0, pick_device(None))
        return (time.perf_counter() - started) / len(examples)

    return measure


def routines(videos: int, clips: int = 540) -> list[Example]:
    rng, times, examples = np.random.default_rng(0), np.add.outer(np.arange(clips), [0, 1]), []
    for score in rng.uniform(60, 95, videos).tolist():
        actors = {
            "features": rng.normal(size=(clips, 8, 1056)).astype(np.float16),
            "boxes": rng.random((clips, 8, 4), np.float32),
            "valid": np.ones((clips, 8), bool),
        }
        backbone = {"features": rng.normal(size=(clips, 1024)).astype(np.float16)}
        entries = {"backbone": backbone | {"times": times}, "actors": actors | {"times": times}}
        inputs = mean_features(entries) | join_by_time(entries, None)
        examples.append(Example("", "train", None, score, inputs, score))
    return examples


def labelled_rows(videos: int, rows: int, width: int) -> list[Example]:
    """Videos differ in length, as real ones do: kernels are built for each shape."""
    rng = np.random.default_rng(0)
    lengths = rows + 2 * np.arange(videos) - videos + 1
    inputs = [{"rows": rng.normal(size=(n, width)).astype(np.float16), "length": np.array([n])} for n in lengths]
    return [Example("", "train", None, np.arange(len(each["rows"])) // 100 % CLASSES, each, ["a"]) for each in inputs]


def steps(shared: Path, folder: Path) -> Iterator[str]:
    timers = {"goat, 540 clips of 8 actors": step_timer("goat", routines(8))}
    for head in ("mstcn", "asformer"):
        for rows, width in [(1100, 128), (5100, 1024)]:
            timers[f"{head}, {rows} rows of {width}"] = step_timer(
                head, labelled_rows(8, rows, width), **HEADS[head].defaults_for({}, 8)
            )
    for name, timer in timers.items():
        yield f"{name}: {statistics.median(timer() for _ in range(3)):.3f} s a step"


def growth(shared: Path, folder: Path) -> Iterator[str]:
    """The whole command, at one row to a step, with one training and one test video."""
    write_table(
        folder / "manifest.csv",
        ["id", "segments", "split"],
        [(each, "segments.csv", each) for each in ("train", "test")],
    )
    for head in ("mstcn", "asformer", "asrf", "sstda"):
        figures = []
        for rows in (25_000, 100_000):
            train, test = (each.inputs["rows"] for each in labelled_rows(2, rows, 128))
            np.savez(folder / "rows.npz", train=train, test=test)
            segments = [(first, first + 100, f"action{first // 100 % CLASSES}") for first in range(0, rows, 100)]
            write_table(folder / "segments.csv", ["start", "end", "label"], segments)
            command(folder, "pipe", "import", "rows", "rows.npz", "--fps", 1)
            options = ("--backbone", "rows", "--epochs", 1, "--set", "stride=1")
            took, peak = whole_command(folder, "heads", "train", head, *options)
            figures.append(f"{rows:,} rows {took:.1f} s, {peak / 1024:.2f} GB")
        yield f"{head}: {'; '.join(figures)}"
