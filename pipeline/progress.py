"""Progress, rate and time left, and early word of a job that is large or long."""

import logging
import shutil
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import rich.console
import rich.filesize
import rich.progress

from data_manifests.errors import count
from pipeline.feeding import Job
from pipeline.stages import Stage

log = logging.getLogger("groupact")
LOG_EVERY_SECONDS = 15  # when standard error is not a terminal
LARGE_JOB_BYTES = 10**9
LONG_JOB_SECONDS, SETTLED_SECONDS = 2 * 3600, 20


class Progress:
    """Videos that are not open yet are taken to be as long as the average of those that are."""

    def __init__(self, jobs: list[Job], cache_root: Path, device: str) -> None:
        self._cache_root, self._videos, self._device = cache_root, len(jobs), device
        self._jobs = Counter(stage for job in jobs for stage in job.stages)
        self._opened: Counter[Stage] = Counter()
        self._planned_rows: Counter[Stage] = Counter()
        self._row_bytes: dict[Stage, int] = {}
        self._rows = self._done = self._failed = 0
        self._started = self._logged = time.monotonic()
        self._advised = False
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=rich.console.Console(stderr=True),
            disable=not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)),
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        names = ", ".join(stage.features.name for stage in self._jobs)
        log.info(f"Extracting {names} from {count(self._videos, 'video')} on {self._device}")
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        if exception[0] is None:
            log.info(f"{count(self._rows, 'row')} in {_duration(time.monotonic() - self._started)}")

    def opened(self, rows: Mapping[Stage, int]) -> None:
        self._opened.update(rows.keys())
        self._planned_rows.update(rows)

    def stored(self, stage: Stage, rows: int, size: int) -> None:
        self._rows += rows
        if stage not in self._row_bytes:
            self._row_bytes[stage] = size // rows
            self._tell_size(stage)
        self._show()

    def finished(self) -> None:
        self._done += 1

    def failed(self, unfinished_rows: Mapping[Stage, int] | None) -> None:
        self._failed += 1
        self._planned_rows.subtract(unfinished_rows or {})

    def _expected_rows(self, stage: Stage) -> float:
        return self._planned_rows[stage] * self._jobs[stage] / max(1, self._opened[stage])

    def _tell_size(self, stage: Stage) -> None:
        size, free = int(self._expected_rows(stage) * self._row_bytes[stage]), shutil.disk_usage(self._cache_root).free
        if stage.extractor.bulky or size > min(LARGE_JOB_BYTES, free):
            verdict = " It will not fit." if size > free else ""
            sizes = f"about {rich.filesize.decimal(size)}; the disk has {rich.filesize.decimal(free)} free"
            (log.warning if verdict else log.info)(f"{stage.features.name} will take {sizes}.{verdict}")

    def _show(self) -> None:
        now, total = time.monotonic(), sum(map(self._expected_rows, self._jobs))
        rate = self._rows / max(now - self._started, 1e-3)
        left = max(0.0, total - self._rows) / rate
        failed = f", {self._failed:,} failed" if self._failed else ""
        line = f"{self._done:,} of {self._videos:,} videos{failed}, {rate:.1f} rows/s, about {_duration(left)} left"
        self._bar.update(self._task, description=line, completed=self._rows, total=total)
        if self._bar.disable and now - self._logged > LOG_EVERY_SECONDS:
            self._logged = now
            log.info(line)
        if not self._advised and now - self._started > SETTLED_SECONDS and left > LONG_JOB_SECONDS:
            self._advised = True
            ways = "; ".join(f"for {stage.features.name}, {stage.extractor.cheaper}" for stage in self._jobs)
            log.warning(f"This will take about {_duration(left)}. To do less work: {ways}.")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
