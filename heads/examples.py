"""A video's cached inputs joined by time, and batches of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from cache.entry import Arrays

Batch = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Example:
    id: str
    split: str
    category: str | None
    target: float
    # `mean` (width,); `clips` (rows, width); `present` (rows,), all true until padded. For each further input
    # `<role>.<array>` (its own rows, ...), and `<role>.row` (rows,): which of those belongs to each clip.
    inputs: Arrays


def join_by_time(entries: Mapping[str, Arrays], max_rows: int | None) -> Arrays:
    """The backbone's rows are the grid, and every other input gives the row that is nearest in time."""
    clips, times = entries["backbone"]["features"], entries["backbone"]["times"]
    centres, mean = times.mean(axis=1), clips.mean(axis=0, dtype=np.float32)
    if max_rows and len(clips) > max_rows:
        firsts = np.arange(max_rows) * len(clips) // max_rows
        sizes = np.diff(firsts, append=len(clips))
        clips = (np.add.reduceat(clips, firsts, dtype=np.float32) / sizes[:, None]).astype(clips.dtype)
        centres = np.add.reduceat(centres, firsts) / sizes
    inputs = {"mean": mean, "clips": clips, "present": np.ones(len(clips), bool)}
    for role, arrays in entries.items():
        if role != "backbone":
            own = arrays["times"].mean(axis=1)
            nearest = np.searchsorted((own[1:] + own[:-1]) / 2, centres)
            used, inputs[f"{role}.row"] = np.unique(nearest, return_inverse=True)
            inputs |= {f"{role}.{name}": array[used] for name, array in arrays.items() if name != "times"}
    return inputs


def batches(
    examples: Sequence[Example], size: int, device: torch.device, order: Sequence[int] | None = None
) -> Iterator[Batch]:
    """Inputs padded with zeros to the longest video, plus `target` and `index`, each example's place in the list."""
    places = range(len(examples)) if order is None else order
    for first in range(0, len(places), size):
        indices = list(places[first : first + size])
        chosen = [examples[index] for index in indices]
        batch = {"index": torch.tensor(indices), "target": torch.tensor([example.target for example in chosen])}
        for name in chosen[0].inputs:
            arrays = [torch.from_numpy(example.inputs[name]) for example in chosen]
            batch[name] = torch.nn.utils.rnn.pad_sequence(arrays, batch_first=True)
        moved = {name: tensor.to(device) for name, tensor in batch.items()}
        yield {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in moved.items()}
