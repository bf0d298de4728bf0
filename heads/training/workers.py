"""Networks side by side. A small one's kernels cannot keep several cores busy, but several networks can."""

import io
import logging
import logging.handlers
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import joblib
import psutil

from data_manifests import progress
from heads import distributed
from heads.training.data_set import DataSet
from heads.training.request import Request
from pipeline.hardware.devices import pick_device, usable_cores

log = logging.getLogger("groupact")
T = TypeVar("T")
LEAST_BYTES = 2_000_000  # of inputs; with fewer, starting the processes takes longer than the work
PROCESS_BYTES, COPIES_OF_INPUTS = 1_500_000_000, 6  # that a worker may need


@dataclass(frozen=True)
class _Parent:
    pid: int
    folder: Path
    shows_progress: bool


def side_by_side(calls: Iterable[Callable[[], T]], workers: int) -> Iterator[T]:
    """The calls' results, in their order."""
    if workers <= 1:
        yield from (call() for call in calls)
        return
    log.info(f"Training {workers} at a time")
    parent = _Parent(os.getpid(), Path.cwd(), log.isEnabledFor(logging.INFO))
    with joblib.parallel_config("loky", inner_max_num_threads=usable_cores() // workers):
        parallel = joblib.Parallel(workers, return_as="generator", pre_dispatch="n_jobs", max_nbytes=None)
        for result, notes in parallel(joblib.delayed(_in_worker)(call, parent) for call in calls):
            for level, note in notes:
                log.log(level, note)
            yield result


def most_workers(request: Request, data: DataSet) -> int:
    """It goes by nothing that changes from moment to moment, so that a command gives the same result again."""
    if multiprocessing.parent_process():  # this is a worker, and the other cores are taken
        return 1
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
    return max(1, min(usable_cores(), room))


def _in_worker(call: Callable[[], T], parent: _Parent) -> tuple[T, list[tuple[int, str]]]:
    """Its notes are handed back with its result. Only its progress is shown at once, in lines."""
    _end_with(parent.pid)
    os.chdir(parent.folder)  # a worker may be left from an earlier call
    notes = logging.handlers.BufferingHandler(10_000)
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    progress.log.propagate = False
    progress.log.handlers = [logging.StreamHandler() if parent.shows_progress else logging.NullHandler()]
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
