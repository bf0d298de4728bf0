"""`--device cuda:0,cuda:1` or `all`: a spawned process for each."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from pipeline.cluster.dispatch import Call, Setup, Worker, WorkerPool
from pipeline.hardware.devices import usable_cores

_worker: Worker


@contextmanager
def local_pool(devices: list[str]) -> Iterator[WorkerPool]:
    with ExitStack() as stack:

        def start(device: str, setup: Setup) -> Call:
            arguments = (setup, device, max(1, usable_cores() // len(devices)))
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, arguments)
            return partial(_submit, stack.enter_context(process))

        yield WorkerPool([partial(start, device) for device in devices], devices, (BrokenProcessPool,))


def _submit(process: ProcessPoolExecutor, *call: Any) -> Future:
    try:
        return process.submit(_call, *call)
    except BrokenProcessPool as error:  # it died while idle
        future = Future[None]()
        future.set_exception(error)
        return future


def _begin(setup: Setup, device: str, cores: int) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(cores)
    _worker = Worker(setup, device)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_worker, method)(*arguments)
