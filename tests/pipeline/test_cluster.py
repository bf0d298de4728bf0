"""Shards, several devices, Ray, torchrun and `pipe pack`."""

import ipaddress
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch

from cache.identity import digests
from data_manifests import read_manifest
from pipeline.cluster.shards import shard_of
from tests.runs import predictions, saved, store, weights
from tests.scenes import EXAMPLES, GRID
from tests.support import finish, refuse, start, succeed, view_of, wait_for, write_manifest

# The example's extractor, but the first worker to reach its twentieth clip is killed, and each notes who listens.
MORTAL = f"""
import dataclasses, os, pathlib, runpy, signal, sys, psutil
from pipeline.extractors import EXTRACTORS

@dataclasses.dataclass(frozen=True)
class Mortal(runpy.run_path({str(EXAMPLES / "own_extractor.py")!r})["Grid"]):
    def load(self, device):
        compute, calls, here = super().load(device), [], pathlib.Path(__file__).parent
        sockets, ours = psutil.net_connections(), self.family()
        listening = [each.laddr.ip for each in sockets if each.status == "LISTEN" and each.pid in ours]
        (here / f"worker-{{os.getpid()}}.txt").write_text(" ".join(listening))

        if ray := sys.modules.get("ray"):  # as Ray's own core has it, in the worker
            wants_token = ray._raylet.get_authentication_mode() == ray._raylet.AuthenticationMode.TOKEN
            (here / "wants_token").write_text(str(wants_token))

        def mortal(batch):
            calls.append(1)
            if len(calls) == 20 and not (here / "killed").exists():
                (here / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return compute(batch)

        return mortal

    def family(self):
        root = psutil.Process(int(os.environ["TEST_PROCESS"]))
        return {{each.pid for each in [root, *root.children(recursive=True)]}}

EXTRACTORS["grid"] = Mortal
"""


def arrays(cache="feature_cache"):
    view = view_of(cache=cache)
    return {row.id: view.read(view.find("grid"), row.id)["features"].tolist() for row in view.manifest.rows}


@pytest.fixture
def mortal(scenes, monkeypatch):
    Path("mortal.py").write_text(MORTAL)
    monkeypatch.setenv("TEST_PROCESS", str(os.getpid()))
    return "pipe extract grid --plugin mortal.py --cache other"


def listening():
    return [address for file in Path().glob("worker-*.txt") for address in file.read_text().split()]


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def test_three_shards_at_once_give_the_entries_of_one_process_and_hash_only_their_own(scenes, monkeypatch):
    commands = [f"pipe extract grid {GRID} --cache other --shard {index}/3" for index in range(3)]
    outputs = list(map(finish, list(map(start, commands))))
    assert [(status, "9 computed" in output) for status, output in outputs] == [(0, True)] * 3
    files = [
        {path.name: path.read_bytes() for path in Path(each).glob("entries/*/*")} for each in ("feature_cache", "other")
    ]
    assert files[0] == files[1]
    shutil.rmtree("other/digests", ignore_errors=True)
    reads, file_digest = [], digests._file_digest
    monkeypatch.setattr(digests, "_file_digest", lambda path, how: reads.append(path) or file_digest(path, how))
    assert "0 computed" in succeed(commands[1]).stdout and len(reads) == 9
    shutil.rmtree("videos")
    succeed("heads train ridge --backbone grid --cache other")
    assert "no videos" in succeed(f"pipe extract grid {GRID} --shard 40/41").stdout
    refuse(f"pipe extract grid {GRID} --shard 3/3", "from 0 to N - 1")


def test_shards_are_balanced_by_size_and_divide_a_long_file_that_many_rows_cut():
    sizes = {f"{number}.mp4": int(size) for number, size in enumerate(np.random.default_rng(0).lognormal(8, 1, 60))}
    for name, size in (sizes | {"long.mp4": 400_000}).items():
        Path(name).write_bytes(bytes(size))
    write_manifest(
        "manifest.csv", "video,start", *(f"{name}," for name in sizes), *(f"long.mp4,{n}" for n in range(100))
    )
    shards = [shard_of(read_manifest("manifest.csv"), f"{index}/4").rows for index in range(4)]
    assert sorted(row.number for rows in shards for row in rows) == list(range(2, 162))
    loads = [sum(sizes.get(row.video, 4000) for row in rows) for rows in shards]
    assert max(loads) < 1.02 * min(loads)


def test_each_device_has_a_worker_a_lost_one_is_replaced_and_nothing_listens(mortal):
    result = succeed(f"{mortal} --device cpu,cpu")
    assert "27 computed" in result.stdout and "A worker was lost" in result.stderr
    assert arrays("other") == arrays() and not listening()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two CUDA devices")
def test_every_gpu_has_a_worker(scenes):
    assert (
        f"{torch.cuda.device_count()} workers" in succeed(f"pipe extract grid {GRID} --cache other --device all").stderr
    )


def test_a_local_ray_cluster_listens_on_loopback_only_and_wants_a_token(mortal, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))  # as on first use, with no token saved
    Path("killed").touch()
    status, output = finish(start(f"{mortal} --ray local --device cpu"))
    notes = [line for line in output.splitlines() if "of 27 videos" not in line]  # a slow machine shows progress
    assert (status, len(notes)) == (0, 2), output
    assert arrays("other") == arrays() and listening() and all(map(is_loopback, listening()))
    assert Path("wants_token").read_text() == "True"


def test_ctrl_c_leaves_nothing_of_a_local_ray_cluster(mortal):
    Path("mortal.py").write_text(MORTAL.replace("SIGKILL", "SIGSTOP"))
    process = start(f"{mortal} --ray local --device cpu")
    wait_for(Path("killed").exists)
    cluster = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 128 + signal.SIGINT and len(cluster) > 3
    assert not psutil.wait_procs(cluster, timeout=10)[1]
    assert "Traceback" not in finish(process)[1]


def test_two_ray_nodes_with_one_worker_killed_give_the_entries_of_one_process(mortal, monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        status, output = finish(start(f"{mortal} --ray {cluster.address}"))
    finally:
        cluster.shutdown()
    assert status == 0 and all(phrase in output for phrase in ("2 workers", "was lost", "27 computed")), output
    assert arrays("other") == arrays()


def test_two_processes_give_the_loss_and_gradients_of_one_with_the_same_total_batch(scenes):
    """Fifteen clips in batches of seven: uneven shares, and a last batch with nothing for the second process."""
    store("maps", lambda number, rng: {"maps": rng.normal(size=(3, 8, 3, 4)).astype(np.float16)})
    store("flow", lambda number, rng: {"magnitude": rng.random((3, 6, 8)).astype(np.float16)})
    options = "--set optimiser=sgd --set schedule=constant --set precision=exact --set frames=3 --set width=16"
    command = f"heads train flaming --backbone maps --batch-size 7 --lr 0.01 {options} --no-report --device cpu"
    write_manifest(
        "train.csv",
        *(line for line in Path("manifest.csv").read_text(encoding="utf-8").splitlines() if ",val," not in line),
    )
    command += " --manifest train.csv"
    command += " --set trust=1"
    succeed(f"{command} --epochs 0 --out start")
    succeed(f"{command} --epochs 2 --out one")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    done = subprocess.run(
        [*launcher, "-m", *command.split(), "--epochs", "2"], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and done.stdout.count("Saved the run") == 1, done.stderr
    (two,) = Path("runs").iterdir()
    assert saved(two, "history")["losses"] == pytest.approx(saved("one", "history")["losses"], rel=1e-5)
    first, *ends = (safetensors.torch.load(weights(run)) for run in ("start", "one", two))
    moves = [
        torch.cat([(end[name] - first[name]).flatten() for name in first if "has_trained" not in name]) for end in ends
    ]
    assert (moves[0] - moves[1]).norm() < 1e-4 * moves[0].norm()


def test_a_pack_trains_without_the_videos_and_holds_nothing_of_a_data_set_with_the_same_ids(
    scenes, tmp_path_factory, monkeypatch
):
    shutil.copytree("videos", "twin/videos")
    for number in range(27):  # other content under the same names
        with Path(f"twin/videos/{number}.mp4").open("ab") as file:
            file.write(bytes(8))
    shutil.copy("manifest.csv", "twin")
    succeed(f"pipe extract grid {GRID} --manifest twin/manifest.csv")
    for manifest, seed in (("manifest.csv", 0), ("twin/manifest.csv", 1)):
        np.savez("theirs.npz", **{str(n): np.random.default_rng([seed, n]).normal(size=(2, 3)) for n in range(27)})
        succeed(f"pipe import theirs theirs.npz --fps 1 --manifest {manifest}")
    heads = {"per-row --backbone grid": "a", "ridge --backbone grid+theirs": "b"}
    for arguments, run in heads.items():
        succeed(f"heads train {arguments} --out {run}")
    expected = {run: predictions(run) for run in heads.values()}
    assert "54 entries" in succeed("pipe pack grid theirs --out pack").stdout
    refuse("pipe pack grid --out pack", "Choose a new folder")
    assert [row.score for row in read_manifest("pack/manifest.csv").rows] == [
        row.score for row in view_of().manifest.rows
    ]

    laptop = shutil.move("pack", tmp_path_factory.mktemp("laptop"))
    for name in ("videos", "feature_cache"):
        shutil.rmtree(name)
    Path("halves.csv").unlink()
    monkeypatch.chdir(laptop)
    assert len(list(Path().rglob("*.h5"))) == 54
    assert [line["missing"] for line in json.loads(succeed("pipe status --json").stdout)] == [0, 0]
    for arguments, run in heads.items():
        assert "another data set" not in succeed(f"heads train {arguments} --out {run}").stderr
        assert predictions(run) == expected[run]
