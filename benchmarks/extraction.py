"""Each extractor from video to disk, beside its baseline. The baseline runs before and after, and its mean is used."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measuring import (
    best_convolution_rate,
    command,
    long_video,
    manifest_of,
    peak_megabytes,
    seconds,
    seeded_or_real_weights,
)
from benchmarks.plain_i3d import extract_plainly, plain_i3d
from cache.store import Cache
from cache.view import CacheView
from data_manifests import read_manifest
from pipeline.devices import pick_device, pick_dtype
from pipeline.extraction import extract
from pipeline.extractors import I3D, Boxes, Extractor, Flow, Maps, Swin

BASELINE_CLIPS = 20


def i3d(shared: Path, folder: Path) -> Iterator[str]:
    device, weights, video = pick_device(None), seeded_or_real_weights(shared, "i3d"), long_video(shared)
    tensors = torch.load(weights, map_location=device)
    with FlopCounterMode(display=False) as counter:
        plain_i3d(tensors, torch.zeros(1, 3, 16, 224, 224, device=device))

    def baseline() -> tuple[float, float]:
        plain = seconds(lambda: extract_plainly(tensors, video, BASELINE_CLIPS, folder / "plain.npy")) / BASELINE_CLIPS
        return plain, best_convolution_rate(device, pick_dtype(device, "fast"))

    short_clips = sorted((shared / "data" / "ut_interaction").glob("set1/*.avi"))[:40]
    for name, videos in [("one long video", [video]), ("40 short videos", short_clips)]:
        view = CacheView(read_manifest(manifest_of(folder, videos)), Cache(folder / "feature_cache"))
        before, total, after = baseline(), command(folder, "pipe", "extract-i3d", "--weights", weights), baseline()
        plain, rate = np.mean([before, after], axis=0)
        features = np.concatenate([view.read(view.find("i3d"), row.id)["features"] for row in view.manifest.rows])
        ours = total / len(features)
        yield (
            f"{name}, {len(features)} clips, whole command: {_ratio(ours, plain)}; "
            f"{counter.get_total_flops() / ours / rate:.0%} of the best convolution rate, {rate / 1e9:.0f} GFLOP/s"
        )
        if videos == [video]:
            pair = torch.from_numpy(features[:BASELINE_CLIPS]).float(), torch.from_numpy(np.load(folder / "plain.npy"))
            yield f"lowest cosine to the plain run: {torch.cosine_similarity(*pair).min():.5f}"
    yield "one long video, from Python: " + _beside(lambda: baseline()[0], I3D(weights=str(weights)), video, folder)


def swin(shared: Path, folder: Path) -> Iterator[str]:
    device = pick_device(None)
    peer, clip = torchvision.models.video.swin3d_t().eval(), torch.randn(1, 3, 16, 224, 224, device=device)
    torch.save(peer.state_dict(), folder / "swin.pth")
    extractor = Swin(model="swin-t", weights=str(folder / "swin.pth"), clips=80)
    yield "Swin-T clip, torchvision: " + _beside(_timer(peer.to(device), clip), extractor, long_video(shared), folder)


def flownet2(shared: Path, folder: Path) -> Iterator[str]:
    try:
        from ptlflow.models.flownet.flownet2 import FlowNet2
    except ImportError:
        yield "skipped: ptlflow is not installed"
        return
    device, weights = pick_device(None), seeded_or_real_weights(shared, "flownet2")
    peer, pair = FlowNet2().eval().to(device), torch.rand(1, 2, 3, 384, 640, device=device)
    peer.load_state_dict(torch.load(weights)["state_dict"])
    extractor = Flow(weights=str(weights), size="384x640", frames="100")
    yield "384x640 pair, ptlflow: " + _beside(
        _timer(lambda: peer({"images": pair})), extractor, long_video(shared), folder
    )


def maps(shared: Path, folder: Path) -> Iterator[str]:
    import timm

    device, extractor = pick_device(None), Maps(size="720x1280", frames="360")
    peer, frame = timm.create_model("resnet18", features_only=True).eval(), torch.randn(1, 3, 720, 1280, device=device)
    extractor.weight_files()
    yield "720p frame, timm: " + _beside(_timer(peer.to(device), frame), extractor, long_video(shared), folder)


def boxes(shared: Path, folder: Path) -> Iterator[str]:
    import transformers

    device, extractor = pick_device(None), Boxes(short_side=750, clips=80)
    peer = transformers.AutoModelForObjectDetection.from_pretrained(extractor.weight_files()[0].parent).to(device)
    frame = torch.randn(1, 3, 750, 1333, device=device)
    yield "750x1333 frame, transformers: " + _beside(_timer(peer, frame), extractor, long_video(shared), folder)


def memory(shared: Path, folder: Path) -> Iterator[str]:
    peaks, weights = [], seeded_or_real_weights(shared, "i3d")
    for end in (14, None):
        manifest_of(folder, [long_video(shared)], end)
        peaks.append(peak_megabytes(folder, "pipe", "extract-i3d", "--weights", weights))
    yield f"I3D peak: {peaks[1]:.0f} MB for the whole video, {peaks[0]:.0f} MB for 14 s: {peaks[1] / peaks[0]:.2f}x"


def _timer(network: Callable, *inputs: object) -> Callable[[], float]:
    """Times the peer's network alone: no loading, decoding or saving."""

    @torch.no_grad()
    def measure() -> float:
        network(*inputs)
        started, calls = time.perf_counter(), 0
        while time.perf_counter() - started < 8:
            calls += bool(seconds(lambda: network(*inputs)))
        return (time.perf_counter() - started) / calls

    return measure


def _beside(baseline: Callable[[], float], extractor: Extractor, video: Path, folder: Path) -> str:
    """Ours includes hashing, loading the weights, decoding and saving."""
    view = CacheView(read_manifest(manifest_of(folder, [video])), Cache(folder / "python_cache"))
    before, total, after = baseline(), seconds(lambda: extract(view, {"timed": extractor})), baseline()
    rows = len(view.read(view.find("timed"), view.manifest.rows[0].id)["times"])
    return _ratio(total / rows, (before + after) / 2)


def _ratio(ours: float, theirs: float) -> str:
    return f"{ours:.3f} s against {theirs:.3f} s, {theirs / ours:.1f}x"
