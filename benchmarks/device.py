"""Parity and speed of every stage on this machine's best device, with generated video and seeded weights.

It downloads nothing, and without PyAV its video is a folder of frames. On a CPU it does a small share of the work.
"""

import importlib.util
import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import footage
from benchmarks.measuring import manifest_of, seconds, seeded_or_real_weights
from benchmarks.plain_i3d import seeded_i3d
from cache.features import open_view
from cache.view import CacheView
from pipeline.extraction import extract
from pipeline.extractors import I3D, Actors, Boxes, Extractor, Flow, Maps, Patches, Swin
from pipeline.hardware.devices import pick_device
from pipeline.importing import import_features

LEAST_COSINE, MOST_ERROR = 0.999, 2e-3  # of fast, and of exact after storage as float16


def check(shared: Path, folder: Path) -> Iterator[str]:
    device = pick_device(None)
    videos, frames = (1, 26) if device.type == "cpu" else (32, 250)
    paths, failed = [_video(folder / str(number), frames, number) for number in range(videos)], []
    yield f"On {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, {videos} x {frames} frames:"
    for name, extractor in _extractors(shared, folder, rows=max(1, frames // 14)).items():
        exact = replace(extractor, precision="exact")

        def run(each: Extractor, where: str, some: list[Path], **speed: int) -> tuple[float, np.ndarray]:
            view = open_view(manifest_of(folder, some), folder / f"cache{len(list(folder.iterdir()))}")
            if isinstance(each, Actors):  # the same boxes for all, outside the timing
                _import_boxes(view, folder / "boxes.pkl")
            took = seconds(lambda: _require(extract(view, {"timed": each}, device=where, **speed).failures))
            return took / len(some), next(iter(view.read(view.require("timed"), view.manifest.rows[0].id).values()))

        reference = run(exact, "cpu", [short := _video(folder / f"short {name}", 26, 0)])[1].astype(np.float64).ravel()
        found = [run(each, str(device), [short])[1].astype(np.float64).ravel() for each in (exact, extractor)]
        error = np.linalg.norm(found[0] - reference) / np.linalg.norm(reference)
        cosine = found[1] @ reference / np.linalg.norm(found[1]) / np.linalg.norm(reference)
        plain, ours = run(exact, str(device), paths, batch_size=1, workers=1)[0], run(extractor, str(device), paths)[0]
        failed += [name] * (not (error < MOST_ERROR and cosine > LEAST_COSINE))
        yield (
            f"{name}: exact is {error:.1e} from the CPU's, fast has cosine {cosine:.5f}; {ours:.3f} s a video against "
            f"{plain:.3f} s in float32 with one row a batch and one decoder, {plain / ours:.1f}x"
        )
    _require(dict.fromkeys(failed, "parity"))


def _require(failures: dict[str, str]) -> None:
    if failures:
        raise SystemExit(f"Failed: {failures}")


def _import_boxes(view: CacheView, path: Path) -> None:
    people = {"boxes": [[0.1 * place + 0.15, 0.5, 0.1, 0.6] for place in range(8)], "box_label": ["person"] * 8}
    path.write_bytes(
        pickle.dumps({(row.id, frame): people for row in view.manifest.rows for frame in range(0, 250, 10)})
    )
    import_features(view, "boxes", path)


def _video(path: Path, frames: int, seed: int) -> Path:
    blobs = np.random.default_rng(seed).integers(255, size=(18, 32, 3), dtype=np.uint8)
    picture = np.asarray(Image.fromarray(blobs).resize((640, 360), Image.Resampling.BICUBIC))
    drifting = (np.roll(picture, 3 * number, axis=1) for number in range(frames))
    has_ffmpeg = importlib.util.find_spec("av")
    return footage.encoded(path.with_suffix(".mp4"), drifting) if has_ffmpeg else footage.as_jpegs(path, drifting)


def _extractors(shared: Path, folder: Path, rows: int) -> dict[str, Extractor]:
    import timm
    import torchvision
    import transformers

    def saved(name: str, tensors: dict[str, torch.Tensor]) -> str:
        torch.save(tensors, folder / f"{name}.pth")
        return str(folder / f"{name}.pth")

    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    detr = transformers.DetrConfig(id2label={0: "person"}, label2id={"person": 0}, num_queries=8)
    transformers.DetrForObjectDetection(detr).save_pretrained(folder / "detr")
    transformers.DetrImageProcessor().save_pretrained(folder / "detr")
    inception = saved("inception", _settled(timm.create_model("inception_v3")).state_dict())
    return {
        "i3d": I3D(weights=saved("i3d", seeded_i3d())),
        "swin": Swin(model="swin-t", weights=saved("swin", torchvision.models.video.swin3d_t().state_dict())),
        "flownet2": Flow(weights=str(seeded_or_real_weights(shared, "flownet2")), frames=str(rows)),
        "raft": Flow(
            model="raft",
            weights=saved("raft", torchvision.models.optical_flow.raft_large().state_dict()),
            frames=str(rows),
        ),
        "maps": Maps(
            weights=saved("resnet", timm.create_model("resnet18", zero_init_last=False).state_dict()), frames="all"
        ),
        "boxes": Boxes(model=str(folder / "detr"), threshold=0),
        "actors": Actors(weights=inception, every=0.4),
        "patches": Patches(weights=inception, step=10),
    }


def _settled(network: torch.nn.Module) -> torch.nn.Module:
    """Random weights blow up through many layers, unless the norms have seen their inputs."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.bias, 1)
    with torch.no_grad():
        network(torch.nn.functional.interpolate(torch.rand(2, 3, 18, 18) * 2 - 1, 224, mode="bicubic"))
    return network
