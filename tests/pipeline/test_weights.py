import functools
import hashlib
import http.server
import os
import threading
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch
from huggingface_hub import errors

from data_manifests import InputError
from pipeline.extractors import i3d
from pipeline.extractors.weights import HubWeights, UrlWeights
from pipeline.networks.backbones import ImageBackbone
from pipeline.networks.checkpoints import Checkpoint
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


def test_a_file_from_before_torch_1_6_is_read_exactly_and_a_short_or_harmful_one_is_not():
    """The published I3D and FlowNet2 files are of that kind."""
    whole = torch.arange(24.0).view(4, 6)
    tensors = {"whole": whole, "part": whole[1:, 2:].T, "none": torch.zeros(0), "count": torch.tensor(3)}
    tensors |= {"half": whole.bfloat16(), "parameter": torch.nn.Parameter(whole + 1)}
    torch.save(
        {"epoch": 3, "state_dict": OrderedDict(tensors)}, path := Path("old.pth"), _use_new_zipfile_serialization=False
    )
    torch.testing.assert_close(Checkpoint.read(path, "any").tensors, tensors, rtol=0, atol=0)
    torch.save({"state_dict": os.mkdir}, "bad.pth", _use_new_zipfile_serialization=False)
    for name in ("whole", "none"):  # one file ends with numbers, and the other with an empty tensor's length
        torch.save({name: tensors[name]}, short := Path(f"{name}.pth"), _use_new_zipfile_serialization=False)
        short.write_bytes(short.read_bytes()[:-1])
    for name in ("whole.pth", "none.pth", "bad.pth"):
        with pytest.raises(InputError, match="damaged, or holds more than tensors"):
            Checkpoint.read(Path(name), "any")


def test_timm_takes_weights_from_before_torch_1_6():
    tensors = timm.create_model("resnet18").state_dict()
    torch.save(tensors, "old.pth", _use_new_zipfile_serialization=False)
    assert torch.equal(
        ImageBackbone("resnet18", (64, 64), Path("old.pth")).stages()[0][0].weight, tensors["conv1.weight"]
    )


def test_a_model_or_file_that_the_hub_lacks_is_not_blamed_on_the_network(one_video, monkeypatch):
    def download(repo, file, revision):
        answer = SimpleNamespace(headers={}, request=None)
        if repo == "no/model":
            raise errors.RepositoryNotFoundError("404", response=answer)
        if "preprocessor" in file:
            raise errors.RemoteEntryNotFoundError("404", response=answer)
        return "a.mp4"

    Path("a.mp4").touch()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    for repo, phrase in (("no/model", "has no no/model"), ("no/preprocessor", "or video_preprocessor_config.json")):
        assert "network" not in refuse(f"pipe extract-clips --model hf:{repo}", phrase).stderr
