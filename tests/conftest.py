import subprocess
import sys
from pathlib import Path

import pytest
import torch

from data_manifests import InputError
from pipeline.extractors import Actors, Boxes, Maps, Swin
from tests.support import SHARED, unavailable


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GROUPACT_CACHE", raising=False)
    monkeypatch.setenv("GROUPACT_WEIGHTS", str(tmp_path / "downloads"))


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
