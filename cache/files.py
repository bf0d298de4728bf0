"""Files that are whole or absent, also on a disk that other machines write to."""

import errno
import functools
import json
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import xxhash

T = TypeVar("T")
# The names that format 1 gave have no host and process.
TEMPORARY = re.compile(r"(?P<target>.+)\.(?:(?P<host>[0-9a-f]{8})-(?P<process>\d{1,10})-)?[0-9a-f]{12}\.tmp")
ABANDONED_AFTER_SECONDS = 24 * 3600
READ_ATTEMPTS = 5

_unfinished: set[Path] = set()
_starting = threading.Lock()


@contextmanager
def atomic_path(path: Path, sweep: bool = True) -> Iterator[Path]:
    """Give a temporary path to write; on success sync it and rename it to `path`.

    What killed writers of `path` left is then removed. Who writes many files in one folder sweeps it once instead.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{_host()}-{os.getpid()}-{uuid.uuid4().hex[:12]}.tmp")
    with _starting:
        temporary.touch()
        _unfinished.add(temporary)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
        _unfinished.discard(temporary)
    if sweep:
        sweep_temporaries(path.parent, path.name)


def sweep_temporaries(folder: Path, only_of: str | None = None) -> None:
    """Remove those that their writers have abandoned."""
    for name in file_names(folder):
        found = TEMPORARY.fullmatch(name)
        if found and only_of in (None, found["target"]) and not is_being_written(folder / name):
            with suppress(OSError):
                (folder / name).unlink()


def is_being_written(file: Path) -> bool:
    """Whether it is a temporary file whose writer may be alive. On NFS, deleting one makes that writer fail."""
    if not (found := TEMPORARY.fullmatch(file.name)):
        return False
    if found["host"] == _host():
        import psutil  # there is seldom a temporary file to ask about

        if not psutil.pid_exists(int(found["process"])):
            return False
    try:
        return time.time() - file.stat().st_mtime < ABANDONED_AFTER_SECONDS
    except OSError:  # its writer has just renamed it
        return True


@functools.cache
def _host() -> str:
    """The same for all processes that can see each other's ids. Containers may share a host name, and not those."""
    namespace = Path("/proc/self/ns/pid")
    ids = namespace.stat().st_ino if namespace.exists() else 0
    return xxhash.xxh32_hexdigest(f"{socket.gethostname()} {ids}".encode())


def remove_unfinished() -> None:
    """For a process that is about to exit: no other file can be started after this."""
    _starting.acquire()
    for path in list(_unfinished):
        with suppress(OSError):
            path.unlink()


def file_names(folder: Path) -> list[str]:
    """Without what systems leave: macOS's `._NAME` and `.DS_Store`, and NFS's `.nfs…`. Empty if there is no folder."""
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208  (pathlib is slow over 100,000 files)
    return [name for name in names if not name.startswith(".")]


def json_files(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(file_names(folder)) if name.endswith(".json")]


def again_if_replaced(read: Callable[[], T]) -> T:
    """On NFS, a read fails if another machine renames a new file over the one that is open."""
    for _ in range(READ_ATTEMPTS - 1):
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return read()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with atomic_path(path) as temporary, temporary.open("rb+") as file:
        file.write(data)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_bytes(path, (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(again_if_replaced(lambda: path.read_text(encoding="utf-8")))
