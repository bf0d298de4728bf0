"""Which backbone to choose: `pool` on UT-Interaction in five folds by group, and what each costs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.measuring import seconds, seeded_or_real_weights
from cache.store import Cache
from cache.view import CacheView
from data_manifests import read_manifest
from heads.experiment import train
from pipeline.extraction import extract
from pipeline.extractors import I3D, Clips, Maps, Swin


def backbones(shared: Path, folder: Path) -> Iterator[str]:
    """Without their splits, all 120 videos are held out once."""
    manifest = read_manifest(shared / "data" / "ut_interaction" / "manifest.csv")
    manifest = replace(manifest, rows=[replace(row, split=None) for row in manifest.rows])
    view, weights = CacheView(manifest, Cache(folder / "feature_cache")), str(seeded_or_real_weights(shared, "i3d"))
    for name, extractor in {
        "i3d": I3D(weights=weights),
        "i3d-exact": I3D(weights=weights, precision="exact"),
        "i3d-maps": Maps(model="i3d", weights=weights),
        "xclip": Clips(model="hf:microsoft/xclip-base-patch32"),
        "dinov2": Clips(model="hf:facebook/dinov2-small"),
        "swin-t": Swin(model="swin-t", weights="imagenet"),
        "timm-resnet18": Clips(model="timm:resnet18"),
        "resnet18": Maps(),
    }.items():
        extractor.weight_files()  # a download is not timed
        took = seconds(partial(extract, view, {name: extractor}))
        rows = sum(len(view.read(view.require(name), row.id, ["times"])["times"]) for row in manifest.rows)
        test = train(view, "pool", name, runs_folder=folder, folds=5, report=False).metrics["test"]
        accuracy = "{:.1f} ({:.0f} to {:.0f})".format(test["mca"], *test["mca_ci"])
        yield f"| {name} | {accuracy} | {took / len(manifest.rows):.2f} | {took / rows:.3f} |"
