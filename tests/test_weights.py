import functools
import hashlib
import http.server
import os
import threading
from pathlib import Path

import pytest
import torch

from data_manifests import InputError
from pipeline.extractors import i3d
from pipeline.weights import HubWeights, UrlWeights
from tests.support import refuse, write_manifest, write_numbered

CONTENT = b"weights" * 1000


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Path("model.pt").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def one_video():
    write_numbered("a.mp4", 2)
    write_manifest("manifest.csv", "video", "a.mp4")


def test_weights_are_downloaded_once(server):
    weights = UrlWeights(f"{server}/model.pt", hashlib.sha256(CONTENT).hexdigest()[:8])
    assert weights.fetch().read_bytes() == CONTENT
    Path("model.pt").unlink()
    assert weights.fetch().read_bytes() == CONTENT


def test_a_hub_file_with_the_wrong_checksum_is_not_kept(monkeypatch):
    Path("model.safetensors").write_bytes(CONTENT)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *given, **named: "model.safetensors")
    with pytest.raises(InputError, match="wrong checksum"):
        HubWeights("example/absent", sha256="00000000").fetch()
    assert not Path("model.safetensors").exists()


@pytest.mark.parametrize(("file", "reason"), [("absent.pt", "404"), ("model.pt", "wrong checksum")])
def test_a_failed_download_names_the_url_and_the_option(server, one_video, monkeypatch, file, reason):
    monkeypatch.setattr(i3d, "KINETICS", UrlWeights(f"{server}/{file}", "00000000"))
    refuse("pipe extract-i3d", f"{server}/{file}", reason, "--weights FILE")
    assert not list(Path("downloads").iterdir())


def test_a_weight_file_cannot_run_code(one_video):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"state_dict": MakesFolder()}, "bad.pth")
    refuse("pipe extract-i3d --weights bad.pth", "holds more than tensors")
    assert not Path("ran").exists()


def test_weights_of_another_network_are_refused(one_video):
    torch.save({"conv1.weight": torch.zeros(1)}, "other.pth")
    refuse("pipe extract-i3d --weights other.pth", "does not hold RGB I3D weights")
    refuse("pipe extract-swin --weights other.pth", "does not hold swin-b weights")
    refuse("pipe extract-flow --weights other.pth", "does not hold FlowNet2 weights")
