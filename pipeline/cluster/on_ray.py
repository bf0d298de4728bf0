"""`--ray ADDRESS|local`: an actor for each GPU of the cluster, or without any for each few cores."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from data_manifests import InputError
from pipeline.cluster.dispatch import Call, Setup, Worker, WorkerPool
from pipeline.hardware.devices import MAX_CPU_THREADS, usable_cores
from pipeline.terminal.interrupts import when_stopped


@contextmanager
def ray_pool(address: str, device: str | None) -> Iterator[WorkerPool]:
    """A connection that the caller has made already is used, and left open."""
    if device not in (None, "cpu", "cuda"):
        raise InputError("With --ray, --device is cpu or cuda. Ray gives each worker its GPU.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps every port on loopback
        os.environ["RAY_AUTH_MODE"] = "token"  # which is the default only from Ray 2.59
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())  # or Ray would save one in the home folder
    try:
        import ray
    except ImportError:
        raise InputError('--ray needs Ray. From the clone: pip install ".[ray]"') from None
    if is_ours := not ray.is_initialized():
        when_stopped(_kill_descendants)
        own = {"include_dashboard": False, "num_cpus": usable_cores(), "object_store_memory": 100 << 20}
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **(own if address == "local" else {}))
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"--ray {address}: {str(error).splitlines()[0]}") from None
    try:
        shares = [each for node in ray.nodes() if node["Alive"] for each in _shares(node["Resources"], device)]
        on_gpus = [each for each in shares if each["num_gpus"]]
        if not (shares := on_gpus if on_gpus or device == "cuda" else shares):
            raise InputError(f"The Ray cluster has no {'GPU' if device == 'cuda' else 'CPU'} to work on.")
        actor = ray.remote(Worker)
        starters = [partial(_start, actor, share) for share in shares]
        yield WorkerPool(starters, list(map(_device_of, shares)), (ray.exceptions.RayActorError,))
    finally:
        if is_ours:
            ray.shutdown()


def _kill_descendants() -> None:
    """A local cluster's agents would outlive it by up to a minute."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _shares(resources: dict[str, float], device: str | None) -> list[dict[str, int]]:
    cores = int(resources.get("CPU", 0))
    gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
    workers = gpus or -(-cores // MAX_CPU_THREADS)
    return [{"num_cpus": cores // workers, "num_gpus": min(1, gpus)} for _ in range(workers)]


def _device_of(share: dict[str, int]) -> str:
    return "cuda" if share["num_gpus"] else "cpu"


def _start(actor: Any, share: dict[str, int], setup: Setup) -> Call:
    worker = actor.options(**share).remote(setup, _device_of(share))
    return lambda method, *arguments: getattr(worker, method).remote(*arguments).future()
