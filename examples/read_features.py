"""Cached features as arrays, and as batches. Run it beside a manifest: python read_features.py NAME"""

import sys

from torch.utils.data import DataLoader

from cache.features import open_features
from heads.dataset import FeatureDataset, padded

if __name__ == "__main__":
    for id, arrays in open_features(sys.argv[1]).items():
        print(id, arrays["features"].shape, f"to {arrays['times'][-1, 1]:.2f} s")

    for batch in DataLoader(FeatureDataset(sys.argv[1], split="train"), batch_size=8, collate_fn=padded):
        print(batch["features"].shape, batch["rows"].tolist())
