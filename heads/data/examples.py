"""What a head gets of one video, and batches of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from cache.arrays import Arrays
from heads.data.streams import Stream
from pipeline.hardware.devices import usable_cores

T = TypeVar("T")
Batch = dict[str, torch.Tensor]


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
    set_widths: tuple[int, ...] = ()  # of each feature set of a backbone such as `a+b`
    change: float | None = None  # how much its features differ from row to row; None if it has one row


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
            if streamed:
                batch |= {name: torch.from_numpy(np.stack([each[name] for each in streamed])) for name in streamed[0]}
            yield {name: tensor.to(device) for name, tensor in batch.items()}


def collate(examples: Sequence[Example]) -> Batch:
    """The targets and the held inputs."""
    batch = {"target": padded_together([each.target for each in examples])}
    for name in examples[0].inputs:
        batch[name] = padded_together([each.inputs[name] for each in examples])
    return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in batch.items()}


def padded_together(values: Sequence[Any]) -> torch.Tensor:
    """Numbers, or arrays that are padded with zeros to the most time steps, and the most slots for people."""
    tensors = list(map(torch.as_tensor, values))
    shapes = [tensor.shape for tensor in tensors]
    if len(set(shapes)) == 1:
        with torch.autocast("cpu", enabled=False):  # which refuses to join float16
            return torch.stack(tensors)
    batch = tensors[0].new_zeros(len(tensors), *np.max(shapes, axis=0))
    for padded, tensor in zip(batch, tensors, strict=True):
        padded[*map(slice, tensor.shape)] = tensor
    return batch
