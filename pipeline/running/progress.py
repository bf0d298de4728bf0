"""Progress, rate and time left, and early word of a job that is large or long."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import rich.filesize

from data_manifests.errors import count
from data_manifests.progress import Progress
from pipeline.running.feeding import Job
from pipeline.stages import Stage

log = logging.getLogger("groupact")
LARGE_JOB_BYTES = 10**9
LONG_JOB_SECONDS = 2 * 3600
SETTLED_SECONDS = 20


class ExtractionProgress:
    """Videos that are not open yet are taken to be as long as the average of those that are."""

    def __init__(self, jobs: list[Job], cache_root: Path, device: str) -> None:
        self._cache_root = cache_root
        self._videos = len(jobs)
        self._device = device
        self._jobs = Counter(stage for job in jobs for stage in job.stages)
        self._opened: Counter[Stage] = Counter()
        self._planned_rows: Counter[Stage] = Counter()
        self._row_bytes: dict[Stage, int] = {}
        self._rows = self._done = self._failed = 0
        self._started = time.monotonic()
        self._advised = False
        self._progress = Progress()

    def __enter__(self) -> Self:
        names = ", ".join(stage.features.name for stage in self._jobs)
        log.info(f"Extracting {names} from {count(self._videos, 'video')} on {self._device}")
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.__exit__()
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

    def failed(self, unfinished_rows: Mapping[Stage, int]) -> None:
        self._failed += 1
        self._planned_rows.subtract(unfinished_rows)

    def _expected_rows(self, stage: Stage) -> float:
        return self._planned_rows[stage] * self._jobs[stage] / max(1, self._opened[stage])

    def _tell_size(self, stage: Stage) -> None:
        size = int(self._expected_rows(stage) * self._row_bytes[stage])
        free = shutil.disk_usage(self._cache_root).free
        if stage.extractor.bulky or size > min(LARGE_JOB_BYTES, free):
            verdict = " It will not fit." if size > free else ""
            sizes = f"about {rich.filesize.decimal(size)}; the disk has {rich.filesize.decimal(free)} free"
            (log.warning if verdict else log.info)(f"{stage.features.name} will take {sizes}.{verdict}")

    def _show(self) -> None:
        now = time.monotonic()
        total = sum(map(self._expected_rows, self._jobs))
        rate = self._rows / max(now - self._started, 1e-3)
        left = max(0.0, total - self._rows) / rate
        failed = f", {self._failed:,} failed" if self._failed else ""
        line = f"{self._done:,} of {self._videos:,} videos{failed}, {rate:.1f} rows/s, about {_duration(left)} left"
        self._progress.show(line, self._rows, total)
        if not self._advised and now - self._started > SETTLED_SECONDS and left > LONG_JOB_SECONDS:
            self._advised = True
            ways = "; ".join(f"for {stage.features.name}, {stage.extractor.cheaper}" for stage in self._jobs)
            log.warning(f"This will take about {_duration(left)}. To do less work: {ways}.")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
