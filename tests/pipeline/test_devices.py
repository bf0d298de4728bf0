"""Choosing a device, and what other hardware and other versions of torch would refuse. No GPU is needed."""

import json
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from data_manifests import InputError
from heads.models.pooling import averaged_to
from pipeline.hardware import devices
from pipeline.networks import onednn
from pipeline.networks.layers import Conv, Linear
from tests.runs import store
from tests.scenes import GRID
from tests.support import succeed

CUDA_13_KERNELS = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
OLD_DRIVER = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."


@pytest.fixture
def machine(monkeypatch):
    """`driver` is what nvidia-smi prints, and `cards` are the capabilities that torch sees."""

    def pretend(cuda="13.0", driver=None, cards=(), warning=None, kernels=CUDA_13_KERNELS):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return bool(cards)

        devices._warn_once.cache_clear()
        monkeypatch.setattr("pipeline.hardware.gpus._ask_driver", lambda fields: driver)
        monkeypatch.setattr("platform.system", lambda: "Linux")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: cards[index])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: kernels)

    return pretend


@pytest.mark.parametrize(
    ("facts", "phrases"),
    [
        ({"cuda": None, "driver": "RTX 4070, 581.15, 8.9"}, ["built without CUDA", "RTX 4070", "whl/cu130"]),
        ({"cuda": None, "driver": "GTX 1080, 581.15, 6.1"}, ["built without CUDA", "whl/cu126"]),
        ({"driver": "A100, 535.104.05, 8.0", "warning": OLD_DRIVER}, ["driver 580, and this is 535", "whl/cu126"]),
        ({"driver": "RTX 5090, 570.86, 12.0"}, ["Update the driver to 580"]),
        ({"driver": "T4, 470.82"}, ["Update the driver to 525", "whl/cu126"]),
        ({"warning": OLD_DRIVER}, ["too old", "whl/cu126"]),
        ({"driver": "V100, 580.65, 7.0", "cards": [(7, 0)]}, ["no kernels", "7.0", "whl/cu126"]),
        ({"driver": "K80, 470.82, 3.7", "cuda": None}, ["so old a card"]),
        ({"driver": "A100, 580.65, 8.0"}, ["CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_a_gpu_that_cannot_be_used_is_explained_once_with_its_remedy(machine, facts, phrases, caplog):
    machine(**facts)
    assert [devices.pick_device(None).type for _ in range(2)] == ["cpu", "cpu"]
    with pytest.raises(InputError) as refused:
        devices.pick_device("cuda")
    (warned,) = caplog.messages
    assert all(phrase in warned and phrase in str(refused.value) for phrase in phrases)


def test_nothing_is_said_without_a_card_or_with_one_that_works(machine, caplog):
    machine()
    assert devices.pick_device(None).type == "cpu"
    machine(cards=[(8, 9)])
    assert devices.pick_device(None) == torch.device("cuda")
    machine(cards=[(12, 0)], kernels=["sm_80", "compute_90"])
    assert devices.pick_devices("all") == ["cuda:0"]
    assert not caplog.messages


def test_an_old_card_beside_new_ones_is_passed_over(machine):
    machine(cards=[(6, 1), (8, 6), (8, 6)])
    assert devices.pick_device(None) == torch.device("cuda:1")
    assert devices.pick_devices("all") == ["cuda:1", "cuda:2"]


@pytest.mark.skipif(sys.platform == "win32", reason="its nvidia-smi is a shell script")
def test_every_job_names_its_device_and_the_command_line_shows_why(scenes, monkeypatch):
    devices._warn_once.cache_clear()
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'RTX 4070, 581.15, 8.9'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    notes = succeed(f"pipe extract grid {GRID} --cache other").stderr
    assert "on cpu" in notes and "RTX 4070" in notes and "pip install" in notes
    for command in ("heads train ridge --backbone grid --out run", "heads eval run", "heads predict run videos/1.mp4"):
        assert "on cpu" in succeed(command).stderr


@pytest.mark.parametrize(("allowed", "available", "rows"), [(5.7, 4, 4), (11.4, 9, 8), (100, 90, 64), (100, 1, 1)])
def test_a_macs_batch_follows_its_memory(allowed, available, rows, monkeypatch):
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: allowed * 1e9)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=available * 1e9))
    assert devices.batch_size_for(torch.device("mps"), 16) == rows


def test_every_thread_of_a_worker_has_its_own_gpu_as_the_current_one(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: chosen.append(device.index))
    monkeypatch.setattr(torch.cuda, "_exchange_device", lambda index: chosen.append(index))
    monkeypatch.setattr(torch.cuda, "_maybe_exchange_device", lambda index: None)
    with devices.working_on(device := torch.device("cuda:2")), devices.inference_threads(device) as threads:
        assert threads.submit(chosen.copy).result() == [2, 2]


@pytest.mark.parametrize(("before", "after"), [(45, 12), (5, 9), (36, 9)])
def test_averaging_gives_what_adaptive_pooling_does(before, after):
    rows = torch.randn(before, 7, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        found = averaged_to(rows, after, axis=0)
    torch.testing.assert_close(found, F.adaptive_avg_pool1d(rows.T, after).T)


PRETENDING = """
import json, sys
sys.path.insert(0, sys.argv[1])
import pretend_cuda
pretend_cuda.install()
from tests.support import succeed
with pretend_cuda.Mode():
    for command in sys.argv[2:]:
        assert "on cuda" in succeed(command).stderr
print(json.dumps(list(pretend_cuda.NOTES)))
"""


@pytest.mark.skipif(not torch.version.cuda, reason="pretending needs a torch that was built with CUDA")
def test_heads_ask_nothing_of_a_gpu_that_a_macs_would_refuse(scenes, shared):
    store("maps", lambda number, rng: {"maps": rng.normal(size=(9, 8, 3, 5)).astype(np.float16)})
    store("flow", lambda number, rng: {"magnitude": rng.random((9, 10, 16)).astype(np.float16)})
    succeed("heads train mstcn --backbone grid --epochs 0 --out guide")
    heads = ["flaming --backbone maps --set width=16", "tsa --backbone grid"]
    heads.append("goat --backbone grid --guide segmentation --guide-run guide")
    commands = [f"heads train {head} --epochs 1 --batch-size 15 --no-report --device cuda" for head in heads]
    words = [sys.executable, "-c", PRETENDING, shared / "tools", *commands]
    done = subprocess.run(words, capture_output=True, text=True, env={"PYTHONPATH": str(Path(__file__).parents[2])})
    assert done.returncode == 0, done.stderr
    assert [note for note in json.loads(done.stdout) if "grad=True" not in note] == []  # dropout is fine in training


@pytest.mark.parametrize("change", ["gone", "other arguments", "other results"])
@pytest.mark.parametrize("name", ["_convolution_pointwise", "_reorder_convolution_weight", "_linear_pointwise"])
def test_the_portable_path_takes_over_from_a_private_operation_that_has_changed(name, change, monkeypatch, request):
    class Operations:
        def __getattr__(self, wanted):
            if wanted != name and "bf16" not in wanted:
                return getattr(real, wanted)
            if change == "gone" or "bf16" in wanted:
                raise AttributeError(wanted)
            return (lambda: None) if change == "other arguments" else lambda x, *_: torch.zeros(x.shape)

    real = torch.ops.mkldnn
    onednn._works.cache_clear()
    request.addfinalizer(onednn._works.cache_clear)
    monkeypatch.setattr(torch.ops, "mkldnn", Operations())
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    x, kernel, matrix = torch.randn(1, 4, 6, 6), torch.randn(4, 4, 3, 3), torch.randn(5, 6)
    expected = F.conv2d(x, kernel, padding=1).relu()
    torch.testing.assert_close(Conv(kernel, None, activation="relu")(x), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(Linear(matrix, None)(x), x @ matrix.T)
    assert devices.pick_dtype(torch.device("cpu"), "fast") == torch.float32


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_this_torch_has_the_fused_operations():
    assert onednn.serves(torch.zeros(1))
