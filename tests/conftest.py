import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from data_manifests import InputError
from heads.models import HEADS
from pipeline.extractors import EXTRACTORS, Actors, Boxes, Maps, Swin
from pipeline.video.base import View
from tests.scenes import GRID, write_scenes
from tests.support import SHARED, succeed, unavailable


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GROUPACT_CACHE", raising=False)
    monkeypatch.setenv("GROUPACT_WEIGHTS", str(tmp_path / "downloads"))


@pytest.fixture(autouse=True)
def reports_only_where_marked(request, monkeypatch):
    """A report takes about a second, and most tests train many runs."""
    if not request.node.get_closest_marker("reports"):
        monkeypatch.setattr("heads.reporting.write_report", lambda *_: None)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        unavailable("the reference data in ../shared is absent")
    return SHARED


def _made_by(tool):
    done = subprocess.run([sys.executable, tool], capture_output=True, text=True)
    if done.returncode:
        unavailable(f"{tool.name} could not make its weights: {done.stderr[-300:]}")
    return Path(done.stdout.strip())


@pytest.fixture(scope="session")
def i3d_weights(shared):
    return _made_by(shared / "tools" / "i3d_test_weights.py")


@pytest.fixture(scope="session")
def flownet2_weights(shared):
    return _made_by(shared / "tools" / "flownet2_test_weights.py")


@pytest.fixture(scope="session")
def hub_models():
    try:
        for extractor in (Swin(model="swin-t", weights="imagenet"), Boxes(), Actors(), Maps()):
            extractor.weight_files()
    except InputError as error:
        unavailable(str(error))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def plugins_are_forgotten():
    before = dict(EXTRACTORS), dict(HEADS)
    yield
    for table, entries in zip((EXTRACTORS, HEADS), before, strict=True):
        table.clear()
        table.update(entries)


@pytest.fixture(scope="session")
def scenes_folder(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("scenes"))
    return folder


@pytest.fixture
def scenes(in_empty_folder, scenes_folder):
    """In the current folder, with their `grid` features."""
    shutil.copytree(scenes_folder, ".", dirs_exist_ok=True)
    succeed(f"pipe extract grid {GRID}")


SHAPES = {
    "i3d": {"features": (12,)},
    "clips": {"features": (12,)},
    "swin": {"features": (12,)},
    "actors": {"features": (2, 6), "boxes": (2, 4), "valid": (2,), "verdicts": (7,)},
    "boxes": {"boxes": (2, 4), "valid": (2,)},
    "maps": {"maps": (4, 2, 2)},
}


@pytest.fixture
def tiny_networks(monkeypatch):
    """Stand-ins whose arrays have these shapes, filled with each clip's mean colour."""

    def load(extractor, device):
        def compute(batch):
            rows = len(batch.frames) * max(1, batch.frames.shape[1] // 4 * (extractor.kind == "maps"))
            colours = np.resize(batch.frames.mean((1, 2, 3)) / 255, (rows, 3))
            arrays = {
                name: np.stack([np.resize(each, shape) for each in colours])
                for name, shape in SHAPES[extractor.kind].items()
            }
            return {name: array > 0 if name == "valid" else array.astype(np.float32) for name, array in arrays.items()}

        return compute

    for kind in map(EXTRACTORS.get, SHAPES):
        monkeypatch.setattr(kind, "load", load)
        monkeypatch.setattr(kind, "weight_files", lambda self: [])
        monkeypatch.setattr(kind, "frame_view", lambda self, size: View((8, 8)))
    monkeypatch.setattr(EXTRACTORS["clips"], "own_frames", None)
