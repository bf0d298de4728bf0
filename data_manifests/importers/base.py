"""What an importer gives, and helpers for finding and reading a data set's files."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_manifests.errors import InputError, count, some
from data_manifests.media.finding import VIDEO_SUFFIXES, Found
from data_manifests.media.frame_folders import natural_order
from data_manifests.pickles import read_pickle


@dataclass
class Listing:
    """Manifest rows by column, with `video` as a path and `segments` as a list. `left_out` is by reason."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    next_command: str | None = None
    found: Found = field(default_factory=Found)  # in a plain folder

    def leave_out(self, reason: str, name: str) -> None:
        self.left_out.setdefault(reason, []).append(name)

    def omissions(self) -> list[str]:
        return [
            f"Left out {count(len(ids), 'annotated clip')} {why}: {some(ids)}" for why, ids in self.left_out.items()
        ]


@dataclass(frozen=True)
class Selection:
    split: int | None
    fps: float | None


@dataclass(frozen=True)
class Importer:
    recognises: Callable[[Path], bool]
    read: Callable[[Path, Selection], Listing]
    options: tuple[str, ...] = ()  # the fields of the selection that it heeds


def find_file(root: Path, *names: str) -> Path | None:
    """The first of these files that is in the folder or one of its sub-folders."""
    return next(
        (path for name in names for pattern in (name, f"*/{name}") for path in sorted(root.glob(pattern))), None
    )


def require_file(root: Path, *names: str) -> Path:
    if path := find_file(root, *names):
        return path
    raise InputError(
        f"{root} and its sub-folders hold no {' or '.join(names)}. Check the folder, --format and --split."
    )


def frame_folders(root: Path) -> dict[tuple[str, str], Path]:
    """Folders two or three levels down, by their parent's name and their own."""
    return {(path.parent.name, path.name): path for path in [*root.glob("*/*/*/"), *root.glob("*/*/")]}


def videos_by_stem(root: Path) -> dict[str, Path]:
    """Video files and folders in the folder or its sub-folders. A file wins over a folder."""
    paths = [*root.glob("*"), *root.glob("*/*")]
    folders = {path.name: path for path in paths if not path.suffix and path.is_dir()}
    return folders | {path.stem: path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES}


def pickled_splits(folder: Path, name: str, annotated: Container[Any]) -> dict[Any, str]:
    """Each key's split, from train_<name>.pkl and test_<name>.pkl."""
    splits: dict[Any, str] = {}
    for split in ("train", "test"):
        path = require_file(folder, f"{split}_{name}.pkl")
        for key in map(tuple, read_pickle(path)):
            if key not in annotated or splits.setdefault(key, split) != split:
                raise InputError(
                    f"{path} lists {key}, which is {'also in train' if key in splits else 'not annotated'}."
                )
    return splits


def annotation_files(root: Path, pattern: str = "*") -> list[Path]:
    """`annotations.txt` of each video's folder, whether `root` is the data set's folder or its `videos`."""
    found = [*root.glob(f"videos/{pattern}/annotations.txt"), *root.glob(f"{pattern}/annotations.txt")]
    return sorted(found, key=lambda path: natural_order(path.parent.name))


def annotation_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that is not blank."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return ((number, line.split()) for number, line in enumerate(lines, 1) if line.strip())


def first_fields(root: Path, pattern: str = "*") -> list[str]:
    return next((fields for path in annotation_files(root, pattern) for _, fields in annotation_lines(path)), [])


def bad_line(path: Path, number: int, expected: str) -> InputError:
    return InputError(f"{path}, line {number}: expected {expected}. Mend the line, or check --format.")
