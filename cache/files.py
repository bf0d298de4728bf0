"""Files that are whole or absent."""

import json
import os
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

TEMPORARY = re.compile(r"(?P<target>.+)\.[0-9a-f]{12}\.tmp")

_unfinished: set[Path] = set()
_starting = threading.Lock()


@contextmanager
def atomic_path(path: Path, sweep: bool = True) -> Iterator[Path]:
    """Give a temporary path to write; on success sync it and rename it to `path`.

    What killed writers of `path` left is then removed. Who writes many files in one folder sweeps it once instead.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:12]}.tmp")
    with _starting:
        temporary.touch()
        _unfinished.add(temporary)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except FileNotFoundError:
        if temporary.exists() or not path.exists():  # else another process finished first, and swept ours away
            raise
    finally:
        temporary.unlink(missing_ok=True)
        _unfinished.discard(temporary)
    if sweep:
        sweep_temporaries(path.parent, path.name)


def sweep_temporaries(folder: Path, only_of: str | None = None) -> None:
    """Remove those whose file now exists. A process that is still writing one takes that file for its own."""
    for name in os.listdir(folder):  # noqa: PTH208  (pathlib is slow over 100,000 files)
        if (found := TEMPORARY.fullmatch(name)) and only_of in (None, found["target"]):
            with suppress(OSError):
                if (folder / found["target"]).exists():
                    (folder / name).unlink()


def remove_unfinished() -> None:
    """For a process that is about to exit: no other file can be started after this."""
    _starting.acquire()
    for path in list(_unfinished):
        with suppress(OSError):
            path.unlink()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with atomic_path(path) as temporary, temporary.open("rb+") as file:
        file.write(data)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_bytes(path, (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
