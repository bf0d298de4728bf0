"""Each extractor from video to disk, beside its baseline. The baseline runs before and after, and its mean is used."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shlex import split

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import footage
from benchmarks.measuring import (
    best_convolution_rate,
    long_video,
    manifest_of,
    peak_megabytes,
    seconds,
    seeded_or_real_weights,
    whole_command,
)
from benchmarks.plain_i3d import extract_plainly, plain_i3d
from benchmarks.rows import Row
from cache.features import open_view
from pipeline.extraction import extract
from pipeline.extractors import I3D, Actors, Boxes, Extractor, Flow, Maps, Patches, Swin
from pipeline.hardware.devices import pick_device, pick_dtype, usable_cores

BASELINE_CLIPS, BASELINE_SECONDS, SHORT_CLIPS = 10, 3, 200


@dataclass(frozen=True)
class Peer:
    name: str
    measure: Callable[[], float]  # seconds for one row
    flops: float = 0


def i3d(shared: Path, folder: Path) -> Iterator[Row | str]:
    device, weights = pick_device(None), seeded_or_real_weights(shared, "i3d")
    tensors, extractor = torch.load(weights, map_location=device), I3D(weights=str(weights))
    flops = _flops(plain_i3d, tensors, torch.zeros(1, 3, 16, 224, 224, device=device))

    def plain(video: Path) -> Peer:
        work = partial(extract_plainly, tensors, video, BASELINE_CLIPS, folder / "plain.npy")
        return Peer("float32 loop", lambda: seconds(work) / BASELINE_CLIPS, flops)

    video = long_video(shared)
    yield (long := _beside("I3D clip, one video of 139 s", extractor, [video], plain(video), folder))
    clips = footage.short_clips(shared, folder, SHORT_CLIPS)
    yield (short := _beside(f"I3D clip, {SHORT_CLIPS} videos of 2 s", extractor, clips, plain(video), folder))
    yield f"short videos run at {long.python / short.python:.0%} of the long one's rate"
    jpegs = footage.as_jpegs(folder / "frames", footage.frames_of(shared, (720, 1280), 1000))
    yield _beside("I3D clip, 1,000 JPEGs at 720p", extractor, [jpegs], plain(video), folder)
    large = footage.encoded(folder / "large.mp4", footage.frames_of(shared, (1080, 1920), 1390), megabits=8)
    yield _beside("I3D clip, 56 s at 1080p", extractor, [large], plain(large), folder, _bare_decoding(large))


def networks(shared: Path, folder: Path) -> Iterator[Row | str]:
    import timm
    import torchvision
    import transformers

    video, models = [long_video(shared)], torchvision.models
    torch.save((swin := models.video.swin3d_t()).state_dict(), folder / "swin.pth")
    extractor: Extractor = Swin(model="swin-t", weights=str(folder / "swin.pth"), clips=160)
    yield _beside("Swin-T clip", extractor, video, _peer("torchvision", swin, (1, 3, 16, 224, 224)), folder)

    extractor = Flow(weights=str(seeded_or_real_weights(shared, "flownet2")), size="384x640", frames="80")
    try:
        from ptlflow.models.flownet.flownet2 import FlowNet2

        peer = _peer("ptlflow", FlowNet2(), (1, 2, 3, 384, 640), lambda pair: [{"images": pair}])
        yield _beside("FlowNet2 pair, 384x640", extractor, video, peer, folder)
    except ImportError:
        yield "FlowNet2 is skipped: ptlflow is not installed"
    torch.save((raft := models.optical_flow.raft_large()).state_dict(), folder / "raft.pth")
    extractor = Flow(model="raft", weights=str(folder / "raft.pth"), frames="16")
    peer = _peer("torchvision", raft, (1, 3, 360, 640), lambda frame: [frame, frame])
    yield _beside("RAFT pair, 360x640", extractor, video, peer, folder)
    yield _beside("DIS pair, 360x640", Flow(model="dis", frames="400"), video, _dis_peer(shared), folder)

    peer = _peer("timm", timm.create_model("resnet18", features_only=True), (1, 3, 720, 1280))
    yield _beside("ResNet-18 maps, 720p", Maps(size="720x1280", frames="700"), video, peer, folder)
    extractor = Boxes(short_side=750, clips=200)
    detr = transformers.AutoModelForObjectDetection.from_pretrained(extractor.weight_files()[0].parent)
    yield _beside("DETR frame, 750x1333", extractor, video, _peer("transformers", detr, (1, 3, 750, 1333)), folder)
    inception = timm.create_model("inception_v3", features_only=True, out_indices=(2, 3))
    yield _beside("Inception patches", Patches(step=2), video, _peer("timm", inception, (1, 3, 275, 275)), folder)


def together(shared: Path, folder: Path) -> Iterator[Row]:
    """All stages at once, against each on its own with the bare decoding that they then repeat taken off; medians."""
    weights, video = str(seeded_or_real_weights(shared, "i3d")), long_video(shared)
    stages = {
        "i3d": I3D(weights=weights, clips=60),
        "maps": Maps(frames="100"),
        "flow": Flow(model="dis", frames="100"),
    }
    stages |= {"boxes": Boxes(clips=12), "actors": Actors(clips=12)}
    _timed(stages | {"i3d": I3D(weights=weights, clips=1)}, [video], folder, end=1)  # imports

    def one_by_one() -> float:
        shutil.rmtree(folder / "python_cache")
        view = open_view(folder / "manifest.csv", folder / "python_cache")
        alone = sum(seconds(partial(extract, view, {name: each})) for name, each in stages.items())
        return alone - (len(stages) - 1) * _bare_decoding(video)

    ours, net = np.median([(_timed(stages, [video], folder)[0], one_by_one()) for _ in range(5)], axis=0)
    yield Row("I3D, maps, DIS, boxes and actors of one video", ours, None, "one by one, net of four decodings", net)


def memory(shared: Path, folder: Path) -> Iterator[str]:
    peaks, weights = [], seeded_or_real_weights(shared, "i3d")
    for end in (14, None):
        manifest_of(folder, [long_video(shared)], end)
        peaks.append(peak_megabytes(folder, "pipe", "extract-i3d", "--weights", weights))
    yield f"I3D peak: {peaks[1]:.0f} MB for the whole video, {peaks[0]:.0f} MB for 14 s: {peaks[1] / peaks[0]:.2f}x"


def repeated(work: Callable[[], object]) -> float:
    """Seconds for one call, after a first that warms it up."""
    work()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < BASELINE_SECONDS:
        calls += bool(seconds(work))
    return (time.perf_counter() - started) / calls


def _peer(name: str, network: torch.nn.Module, shape: tuple[int, ...], arguments: Callable = lambda x: [x]) -> Peer:
    """Its network alone, in float32: no loading, decoding or saving."""
    device = pick_device(None)
    call = partial(torch.no_grad()(network.eval().to(device)), *arguments(torch.rand(shape, device=device)))
    return Peer(name, partial(repeated, call), _flops(call))


def _dis_peer(shared: Path) -> Peer:
    import cv2

    pair = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in footage.frames_of(shared, (360, 640), 2)]

    def measure() -> float:
        cv2.setNumThreads(usable_cores())
        return repeated(partial(cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc, *pair, None))

    return Peer("OpenCV's own call", measure)


def _flops(work: Callable, *arguments: object) -> float:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        work(*arguments)
    return counter.get_total_flops()


def _bare_decoding(video: Path) -> float:
    """Seconds, if all cores shared it."""
    import av

    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return seconds(lambda: sum(1 for _ in container.decode(video=0))) / usable_cores()


def _timed(
    stages: Mapping[str, Extractor], videos: list[Path], folder: Path, end: float | None = None
) -> tuple[float, int]:
    """Seconds from Python, and the first stage's rows. They cover hashing, loading weights, decoding and saving."""
    shutil.rmtree(folder / "python_cache", ignore_errors=True)
    manifest = manifest_of(folder, videos, end)
    total = seconds(lambda: extract(open_view(manifest, folder / "python_cache"), stages))
    features = (view := open_view(manifest, folder / "python_cache")).require(next(iter(stages)))
    return total, sum(len(view.read(features, row.id, ["times"])["times"]) for row in view.manifest.rows)


def _beside(work: str, extractor: Extractor, videos: list[Path], peer: Peer, folder: Path, decoding: float = 0) -> Row:
    """The share of the rate is net of `decoding`, in seconds."""
    device = pick_device(None)

    def baseline() -> tuple[float, float]:
        return peer.measure(), best_convolution_rate(device, pick_dtype(device, "fast"))

    shutil.rmtree(folder / "feature_cache", ignore_errors=True)
    before, (total, rows), after = baseline(), _timed({"timed": extractor}, videos, folder), baseline()
    whole, peak = whole_command(folder, *split(extractor.command(extractor.default_name)))
    theirs, rate = np.mean([before, after], axis=0)
    share = f"{peer.flops * rows / (total - decoding) / rate:.0%} of {rate / 1e9:.0f} GFLOP/s" if peer.flops else ""
    share += f", net of decoding, which is {decoding / total:.0%}" if decoding else ""
    return Row(work, total / rows, whole / rows, peer.name, theirs, share, peak)
