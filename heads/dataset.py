"""Cached features as a torch `Dataset`, for training code of your own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import Dataset

from cache.features import open_features
from data_manifests import DEFAULT_MANIFEST, InputError
from heads.data.examples import padded_together

Item = dict[str, Any]


class FeatureDataset(Dataset[Item]):
    """An item is a row's arrays as tensors, with its `id` and whichever of `score` and `label` it has.

    It holds no open file, so any number of workers can read it.
    """

    def __init__(
        self,
        name: str,
        split: str | None = None,
        manifest: str | Path = DEFAULT_MANIFEST,
        cache: str | Path | None = None,
    ) -> None:
        self.features = open_features(name, manifest, cache)
        self.rows = [row for row in self.features.rows if split in (None, row.split)]
        if not self.rows:
            raise InputError(f"{manifest} has no row whose split is {split!r}.")
        self.features.require(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Item:
        row = self.rows[index]
        tensors = {name: torch.from_numpy(array) for name, array in self.features[row.id].items()}
        widened = {name: each.float() if each.dtype == torch.float16 else each for name, each in tensors.items()}
        targets = {name: value for name in ("score", "label") if (value := getattr(row, name)) is not None}
        return {"id": row.id, **widened, **targets}


def padded(items: Sequence[Item]) -> Item:
    """A `collate_fn` for videos of different lengths. It pads with zeros, and adds each video's number of `rows`."""
    batch: Item = {"rows": torch.tensor([len(item["times"]) for item in items])}
    for name in items[0]:
        if all(name in item for item in items):
            values = [item[name] for item in items]
            batch[name] = values if isinstance(values[0], str) else padded_together(values)
    return batch
