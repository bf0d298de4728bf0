"""Kills, crashes, hangs, full memory and bad numbers. Full disks and damaged entries are in test_cache.py."""

import errno
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.faults import killed_and_finished, strays
from cache.files import TEMPORARY
from heads.models.score.usdl import Usdl
from heads.models.segments.mstcn import MsTcn
from pipeline.extraction import extract
from pipeline.video import opening
from tests.runs import predictions, saved, weights
from tests.scenes import GRID
from tests.support import Numbers, finish, refuse, start, succeed, view_of, wait_for, write_manifest, write_numbered

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
TRAIN = "heads train usdl --backbone grid --epochs 3 --train-on train+val --set dropout=0"


def temporaries():
    return [path for path in Path().rglob("*") if TEMPORARY.fullmatch(path.name)]


@on_linux
def test_a_killed_training_ends_as_an_undisturbed_one(scenes):
    opening.stop_decoders()
    words = ["heads", "train", "usdl", "--backbone", "grid", "--epochs", "8", "--no-report"]
    assert killed_and_finished(Path(), words, Path("runs"), times=1) == 1


@on_linux
@pytest.mark.parametrize(("number", "phrase"), [(signal.SIGKILL, "crashed"), (getattr(signal, "SIGSTOP", 0), "hung")])
def test_a_decoder_that_crashes_or_hangs_costs_only_its_video(number, phrase, monkeypatch):
    for name in "abc":
        write_numbered(f"{name}.mp4", 200, shade=ord(name))
    write_manifest("manifest.csv", "video", "a.mp4", "b.mp4", "c.mp4")
    frames = opening.Video.frames

    def failing(video, wanted):
        for pair in frames(video, wanted):
            if video.holds[0].name == "b.mp4" and pair[0] == 20:
                video._process.send_signal(number)
            yield pair

    with monkeypatch.context() as faulty:
        faulty.setenv("GROUPACT_STALL_SECONDS", "3")
        faulty.setattr(opening.Video, "frames", failing)
        outcome = extract(view_of(), {"numbers": Numbers()}, workers=1)
    assert (list(outcome.failures), outcome.stages[0].computed) == (["b"], 2)
    assert f"1 video (b): it failed: its decoder {phrase}" in succeed("pipe status").stdout
    assert extract(view_of(), {"numbers": Numbers()}).stages[0].computed == 1
    assert {path.suffix for path in Path("feature_cache/entries").glob("*/*")} == {".h5"}


@on_linux
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_command_that_is_stuck_in_a_network_and_its_decoders_too(number):
    write_numbered("a.mp4", 900)
    write_manifest("manifest.csv", "video", "a.mp4")
    stuck = (
        "import pathlib, cache.files, pipeline.extractors.flow as flow\n"
        "def endless(pairs):\n"
        "    with cache.files.atomic_path(pathlib.Path('half')):\n"
        "        __import__('hashlib').pbkdf2_hmac('sha256', b'', b'', 2 * 10**9)\n"
        "flow.dis_flow = endless"
    )
    process = start("pipe extract-flow --model dis --frames all", stuck)
    wait_for(lambda: any(Path().glob("half.*")))
    assert strays(Path())
    process.send_signal(number)
    status, output = finish(process)
    wait_for(lambda: not strays(Path()))
    if number != signal.SIGKILL:
        assert (status, temporaries()) == (128 + number, [])
        assert "the same command carries on" in output and "Traceback" not in output


def test_two_extractions_and_a_training_share_one_cache(scenes):
    succeed(f"{TRAIN} --out alone")
    shutil.rmtree("feature_cache")
    succeed(f"pipe extract grid {GRID}")
    for entry in list(Path("feature_cache/entries").glob("*/*"))[3:]:
        entry.unlink()
    commands = [f"pipe extract grid {GRID}"] * 2 + [f"{TRAIN} --out beside --extract --no-report {GRID}"]
    for status, output in map(finish, list(map(start, commands))):
        assert status == 0, output
    assert weights("beside") == weights("alone") and not temporaries()


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_still_serves_and_says_so_when_it_must_grow(scenes, code, monkeypatch):
    touch = Path.touch

    def refusing(path, *arguments):
        if "feature_cache" in path.parts:
            raise OSError(code, os.strerror(code))
        touch(path, *arguments)

    shutil.rmtree("feature_cache/records")
    monkeypatch.setattr(Path, "touch", refusing)
    assert "0 computed" in succeed(f"pipe extract grid {GRID}").stdout
    succeed(f"{TRAIN} --out run")
    succeed("heads predict run videos/1.mp4")
    refuse("heads predict run videos/1.mp4 --end 1", "cannot be written", os.strerror(code), "--cache")


def test_training_carries_on_after_a_full_disk_and_starts_again_after_a_damaged_checkpoint(scenes, monkeypatch):
    succeed(f"{TRAIN} --out alone")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in ("resumed", "damaged"):
        with monkeypatch.context() as faulty:
            faulty.setattr("heads.runs.folder.RunFolder.save_model", full)
            refuse(f"{TRAIN} --out {name}", "No space left")
    data = bytearray(Path("damaged/checkpoint.pt").read_bytes())
    data[len(data) // 2] ^= 1
    Path("damaged/checkpoint.pt").write_bytes(data)
    assert "Resuming" in succeed(f"{TRAIN} --out resumed").stderr
    assert "starts again" in succeed(f"{TRAIN} --out damaged").stderr
    assert weights("resumed") == weights("damaged") == weights("alone")


OUT_OF_MEMORY = {
    "cuda": torch.OutOfMemoryError(),
    "mps": RuntimeError("MPS backend out of memory (MPS allocated: 5.1 GiB, other allocations: 1.2 GiB)"),
}


@pytest.mark.parametrize("error", OUT_OF_MEMORY.values(), ids=OUT_OF_MEMORY)
def test_running_out_of_memory_halves_the_batch_in_extraction(error, monkeypatch):
    load = Numbers.load

    def with_room_for(rows):
        def compute(batch):
            if len(batch.frames) > rows:
                raise error
            return load(None, None)(batch)

        monkeypatch.setattr(Numbers, "load", lambda self, device: compute)

    write_numbered("a.mp4", 400)
    write_manifest("manifest.csv", "video", "a.mp4")
    with_room_for(5)
    extract(view := view_of(), {"numbers": Numbers()}, batch_size=16)
    entry = view.read(view.find("numbers"), "a")
    assert entry["features"][:, 0].tolist() == list(range(0, 400, 10)) and entry["batch"].max() == 4
    with_room_for(0)
    with pytest.raises(Exception, match="even one row"):
        extract(view, {"other": Numbers(hop=5)}, batch_size=4)


@pytest.mark.parametrize("error", OUT_OF_MEMORY.values(), ids=OUT_OF_MEMORY)
def test_running_out_of_memory_halves_the_batch_in_training_and_gives_the_same_model(error, scenes, monkeypatch):
    succeed(f"{TRAIN} --out roomy")
    loss = Usdl.loss

    def cramped(head, batch, progress):
        if len(batch["index"]) > 3:
            loss(head, batch, progress).backward()  # it may strike when some gradients are in
            raise error
        return loss(head, batch, progress)

    monkeypatch.setattr(Usdl, "loss", cramped)
    assert "2 videos at a time" in succeed(f"{TRAIN} --out cramped").stderr
    assert saved("cramped", "history")["losses"] == pytest.approx(saved("roomy", "history")["losses"], rel=1e-3)
    scores = [[float(row["prediction"]) for row in predictions(run)] for run in ("cramped", "roomy")]
    np.testing.assert_allclose(*scores, atol=0.01)


def test_weights_that_the_last_step_made_infinite_are_never_saved(scenes, monkeypatch):
    loss = MsTcn.loss
    monkeypatch.setattr(
        MsTcn, "loss", lambda head, *given: loss(head, *given) + (0 * head.stages[0].out.bias[0]).sqrt()
    )
    refuse("heads train mstcn --backbone grid --epochs 1 --batch-size 99 --train-on train+val", "stopped being finite")
    assert not any(Path("runs").iterdir())
