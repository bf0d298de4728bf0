"""What an importer gives, and helpers for data sets that come as folders of frames."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from data_manifests.errors import InputError, count
from data_manifests.media import natural_order


@dataclass
class Listing:
    """Manifest rows by column, with `video` as a path. `left_out` names, for each reason, what has no row."""

    rows: list[dict[str, object]] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def leave_out(self, reason: str, name: str) -> None:
        self.left_out.setdefault(reason, []).append(name)

    def omissions(self) -> list[str]:
        return [
            f"Left out {count(len(ids), 'annotated clip')} {why}: {some(ids)}" for why, ids in self.left_out.items()
        ]


@dataclass(frozen=True)
class Importer:
    recognises: Callable[[Path], bool]
    read: Callable[[Path], Listing]


def some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")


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
