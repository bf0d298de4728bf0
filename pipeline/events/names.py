"""File names made of users' text."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from data_manifests import Row
from data_manifests.annotations.base import file_name
from data_manifests.manifest import default_id

LONGEST_BYTES = 70  # of one part of a name


def safe_name(text: str) -> str:
    """Letters of any script and digits stay. Nothing is left that a path, a shell or Windows would act on."""
    plain = re.sub(r"[^\w-]+", "_", text).encode()[:LONGEST_BYTES].decode(errors="ignore")
    return plain.strip("_-") or "_"


def name_of_video(row: Row) -> str:
    return safe_name(default_id(file_name(row.video or row.id)))


def unused(path: Path, taken: Collection[str] = ()) -> Path:
    """The path, or the first of NAME-2, NAME-3 and so on that is free.

    `taken` are names that are not written yet, case-folded, since some disks do not tell letter cases apart.
    """
    free = path
    for number in itertools.count(2):
        if not free.exists() and not free.is_symlink() and free.name.casefold() not in taken:
            break
        free = path.with_stem(f"{path.stem}-{number}")
    return free
