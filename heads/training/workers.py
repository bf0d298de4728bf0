"""Folds, seeds and trials side by side. A small network's kernels cannot keep several cores busy, but several can."""

import io
import logging
import logging.handlers
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stderr
from functools import cache
from pathlib import Path
from typing import TypeVar

import joblib
import psutil

from heads import distributed
from heads.training.data_set import DataSet
from heads.training.request import Request
from pipeline.hardware.devices import pick_device, usable_cores

log = logging.getLogger("groupact")
T = TypeVar("T")
LEAST_BYTES = 2_000_000  # of inputs; with fewer, starting the processes takes longer than the work
PROCESS_BYTES, COPIES_OF_INPUTS = 1_500_000_000, 6  # that a worker may need


def side_by_side(calls: Iterable[Callable[[], T]], number: int, request: Request, data: DataSet) -> Iterator[T]:
    """The results of so many calls, in their order."""
    workers = _workers(number, request, data)
    if workers == 1:
        yield from (call() for call in calls)
        return
    log.info(f"Training {workers} at a time")
    with joblib.parallel_config("loky", inner_max_num_threads=usable_cores() // workers):
        parallel = joblib.Parallel(workers, return_as="generator", pre_dispatch="n_jobs", max_nbytes=None)
        for result, notes in parallel(joblib.delayed(_in_worker)(call, os.getpid(), Path.cwd()) for call in calls):
            for level, note in notes:
                log.log(level, note)
            yield result


def _workers(number: int, request: Request, data: DataSet) -> int:
    """It goes by nothing that changes from moment to moment, so that a command gives the same result again."""
    head_type = request.choices.head_type
    has_plugin = head_type.is_plugin() or any(each.recipe.settings.get("code") for each in data.features.values())
    if has_plugin or distributed.processes() > 1 or pick_device(request.device).type != "cpu":
        return 1
    if not head_type.trains_networks(request.choices.settings(data.features)):
        return 1
    size = sum(array.nbytes for each in data.loaded.values() for array in each.example.inputs.values())
    if size < LEAST_BYTES:
        return 1
    room = psutil.virtual_memory().total // 2 // (PROCESS_BYTES + COPIES_OF_INPUTS * size)
    return max(1, min(number, usable_cores(), room))


def _in_worker(call: Callable[[], T], parent: int, folder: Path) -> tuple[T, list[tuple[int, str]]]:
    _end_with(parent)
    os.chdir(folder)  # a worker may be left from an earlier call
    notes = logging.handlers.BufferingHandler(10_000)
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        with redirect_stderr(io.StringIO()):  # several progress bars would garble each other
            return call(), [(each.levelno, each.getMessage()) for each in notes.buffer]
    finally:
        log.removeHandler(notes)


@cache
def _end_with(parent: int) -> None:
    """A command that is stopped must not train on."""

    def watch() -> None:
        psutil.wait_procs([psutil.Process(parent)])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
