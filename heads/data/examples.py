"""A video's cached inputs joined by time, and batches of them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F

from cache.entry import Arrays
from heads.data.streams import Stream
from pipeline.devices import usable_cores
from pipeline.sampling import nearest_rows

T = TypeVar("T")
Batch = dict[str, torch.Tensor]
SPANS = 3


@dataclass(frozen=True)
class Example:
    id: str
    split: str
    category: str | None
    target: float | np.ndarray  # as the task encodes it
    inputs: Arrays  # held in memory; `mean` (width,) is always among them
    truth: Any = None  # the target as the user gave it
    group: str | None = None
    stream: Stream | None = None  # inputs that are read afresh for each batch
    times: np.ndarray | None = None  # of the backbone's rows, or of those that the target is for
    extra_target: Any = None  # of a training video, if the head asks for one
    unit: str = ""  # shared by the videos that are related: by group, by file, or as copies
    change: float | None = None  # how much its features differ from row to row; None if it has one row


def side_by_side(backbones: Sequence[Arrays]) -> Arrays:
    """The first one's rows, each followed by the others' nearest in time. Maps also get `features`, their means."""
    first, *others = map(_with_features, backbones)
    if not others:
        return first
    centres = first["times"].mean(axis=1)
    nearest = [each["features"][nearest_rows(each["times"], centres)] for each in others]
    return {"features": np.hstack([first["features"], *nearest]), "times": first["times"]}


def _with_features(arrays: Arrays) -> Arrays:
    if "maps" not in arrays:
        return arrays
    means = torch.stack([frame.float().mean((1, 2)) for frame in torch.from_numpy(arrays["maps"])])
    return arrays | {"features": means.numpy()}


def span_means(entries: Mapping[str, Arrays], spans: int) -> Arrays:
    """`spans` (spans * width,). Where rows do not divide evenly, two spans share one."""
    rows = torch.from_numpy(entries["backbone"]["features"]).float()
    return {
        "mean": rows.mean(0).numpy().copy(),
        "spans": F.adaptive_avg_pool1d(rows.T, spans).T.flatten().numpy().copy(),
    }


def join_by_time(entries: Mapping[str, Arrays], max_rows: int | None) -> Arrays:
    """The backbone's rows are the grid, and every other input gives the row that is nearest in time.

    Gives `clips` (rows, width), averaged down to `max_rows`, and `present` (rows,), all true until padded. For each
    further input `<role>.<array>` (its own rows, ...), and `<role>.row` (rows,): which of those belongs to each clip.
    """
    features, times = entries["backbone"]["features"], entries["backbone"]["times"]
    clips, centres = averaged_down(features, max_rows), averaged_down(times, max_rows).mean(axis=1)
    inputs = {"mean": features.mean(axis=0, dtype=np.float32), "clips": clips, "present": np.ones(len(clips), bool)}
    for role, arrays in entries.items():
        if role != "backbone":
            used, inputs[f"{role}.row"] = np.unique(nearest_rows(arrays["times"], centres), return_inverse=True)
            inputs |= {f"{role}.{name}": array[used] for name, array in arrays.items()}
    return inputs


def hold_clips(entries: Mapping[str, Arrays]) -> Arrays:
    """All clips, and what the linear baseline of any task reads."""
    return join_by_time(entries, None) | span_means(entries, SPANS) | {"rows": entries["backbone"]["features"]}


def averaged_down(rows: np.ndarray, max_rows: int | None) -> np.ndarray:
    if not max_rows or len(rows) <= max_rows:
        return rows
    firsts = np.arange(max_rows) * len(rows) // max_rows
    sums = np.add.reduceat(rows, firsts, dtype=np.promote_types(rows.dtype, np.float32))
    return (sums / np.diff(firsts, append=len(rows))[:, None]).astype(rows.dtype)


def by_video(examples: Sequence[Example], predictions: Sequence[T]) -> Iterator[tuple[list[Example], list[T]]]:
    """A video may have an example for each of several frames."""
    for _, pairs in itertools.groupby(zip(examples, predictions, strict=True), lambda pair: pair[0].id):
        video, said = zip(*pairs, strict=True)
        yield list(video), list(said)


def batches(
    examples: Sequence[Example],
    size: int,
    device: torch.device,
    order: Sequence[int] | None = None,
    seed: int | None = None,
    share: Callable[[Sequence[int]], list[int]] = list,
) -> Iterator[Batch]:
    """Inputs padded with zeros to the longest video, plus `target` and `index`, each example's place in the list.

    `seed` marks training, and draws the streamed frames. These are read one batch ahead, and keep their number format.
    `share` picks this process's part of each batch.
    """
    places = range(len(examples)) if order is None else order
    chunks = [share(places[first : first + size]) for first in range(0, len(places), size)]
    with ThreadPoolExecutor(min(size, max(1, usable_cores() // 2))) as readers:

        def start_reading(indices: list[int]) -> list[Future[Arrays]]:
            return [
                readers.submit(stream, None if seed is None else np.random.default_rng([seed, index]))
                for index in indices
                if (stream := examples[index].stream)
            ]

        ahead = start_reading(chunks[0]) if chunks else []
        for indices, following in zip(chunks, [*chunks[1:], []], strict=False):
            streamed = [reading.result() for reading in ahead]
            ahead = start_reading(following)
            batch = collate([examples[index] for index in indices]) | {"index": torch.tensor(indices)}
            for name in streamed[0] if streamed else ():
                batch[name] = torch.from_numpy(np.stack([arrays[name] for arrays in streamed]))
            yield {name: tensor.to(device) for name, tensor in batch.items()}


def collate(examples: Sequence[Example]) -> Batch:
    """The targets and the held inputs."""
    batch = {}
    for name in ["target", *examples[0].inputs]:
        parts = [torch.as_tensor(each.target if name == "target" else each.inputs[name]) for each in examples]
        joined = torch.nn.utils.rnn.pad_sequence(parts, batch_first=True) if parts[0].dim() else torch.stack(parts)
        batch[name] = joined.float() if joined.is_floating_point() else joined
    return batch
