"""Word of long work: a bar at a terminal, and elsewhere a line now and then. Quick work shows nothing."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Self, TypeVar

if TYPE_CHECKING:
    import rich.progress

T = TypeVar("T")
log = logging.getLogger("groupact.progress")
BAR_AFTER_SECONDS = 1
LINE_EVERY_SECONDS = 15


class Progress:
    def __init__(self) -> None:
        self._shown_at = time.monotonic()
        self._wants_bar = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, line: str, done: float, total: float) -> None:
        waited = time.monotonic() - self._shown_at
        if self._wants_bar and not self._bar and waited > BAR_AFTER_SECONDS:
            self._bar = _started_bar()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=line, completed=done, total=total)
        elif waited > LINE_EVERY_SECONDS:
            log.info(line)
            self._shown_at = time.monotonic()


def with_progress(items: Iterable[T], doing: str, total: int | None = None) -> Iterator[T]:
    """`total` is needed only if the items have no length."""
    if total is None:
        assert isinstance(items, Sized)
        total = len(items)
    with Progress() as progress:
        for done, item in enumerate(items, 1):
            yield item
            progress.show(f"{doing}: {done:,} of {total:,}", done, total)


def _started_bar() -> "rich.progress.Progress":
    import rich.console  # most commands end before they need it
    import rich.progress

    bar = rich.progress.Progress(
        rich.progress.BarColumn(20),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=rich.console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )
    bar.add_task("", total=None)
    bar.start()
    return bar
