"""The manifest: one row for each video, or part of a video, with its targets."""

import difflib
import os
import posixpath
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from data_manifests.errors import InputError, refuse_problems
from data_manifests.media.finding import VIDEO_SUFFIXES
from data_manifests.numbers import decimal_mark, parse_number, with_point
from data_manifests.table import NoHeader, Table, as_csv, plain_spelling, read_table
from data_manifests.totals import without_totals

COLUMNS = (
    "video",
    "id",
    "label",
    "merged",
    "score",
    "segments",
    "polygons",
    "split",
    "group",
    "start",
    "end",
    "category",
    "fps",
)
SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
DEFAULT_FOLDER_FPS = 25.0
LARGEST_SCORE = 1e12
DEFAULT_MANIFEST = Path("manifest.csv")


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet shows it
    id: str
    video: str | None = None  # as written, relative to the manifest's folder
    label: str | None = None
    score: float | None = None
    segments: str | None = None
    split: str | None = None
    group: str | None = None
    start: float = 0.0  # seconds from the file's first displayed frame
    end: float | None = None
    category: str | None = None
    fps: float = DEFAULT_FOLDER_FPS  # frame folders only
    other: dict[str, str] = field(default_factory=dict)
    polygons: str | None = None
    merged: str | None = None  # a coarser class than `label`


@dataclass(frozen=True)
class Manifest:
    path: Path
    rows: list[Row]
    separator: str = ","
    is_file: bool = True  # else its rows were named in a command: the cache keeps and consults no record of them

    def video_path(self, row: Row) -> Path:
        return self.file(row.video or "")

    def file(self, written: str) -> Path:
        """A Mac spells an accent in a file's name in another way than a spreadsheet does."""
        path = self.path.parent / written
        if written.isascii() or os.path.exists(path):  # noqa: PTH110  (which takes any name, however long)
            return path
        path = self.path.parent
        for part in Path(written).parts:
            spellings = [path / unicodedata.normalize(form, part) for form in ("NFC", "NFD")]
            path = next(filter(os.path.exists, spellings), path / part)
        return path

    def as_csv(self) -> str:
        """Text that reads back as these rows."""
        blank = Row(0, "")
        others = list(dict.fromkeys(name for row in self.rows for name in row.other))
        own = [name for name in COLUMNS if any(getattr(row, name) != getattr(blank, name) for row in self.rows)]
        marks = {name: decimal_mark((row.other.get(name, "") for row in self.rows), self.separator) for name in others}
        lines = [
            [
                *(getattr(row, name) for name in own),
                *(with_point(row.other.get(name, ""), marks[name]) for name in others),
            ]
            for row in self.rows
        ]
        return as_csv([own + others, *lines])

    def name_of(self, row: Row) -> str:
        return f"row {row.number} ({row.id})" if self.is_file else row.id

    def row(self, id: str) -> Row:
        """By its id, or else by its video."""
        named = [row for row in self.rows if row.id == id] or [row for row in self.rows if row.video == id]
        if len(named) != 1:
            near = [row.id for row in named] or difflib.get_close_matches(id, [row.id for row in self.rows], cutoff=0)
            raise InputError(f"{self.path} has no row with the id {id!r}. The nearest: {', '.join(near[:3])}.")
        return named[0]

    def with_target(self, column: str, source: str) -> "Manifest":
        """The manifest with another of its columns in place of `label` or `score`."""
        if source.casefold() == column:
            return self
        if column not in ("label", "score"):
            raise InputError(f"--target picks among scores or labels. This head reads the `{column}` column.")
        cells = [{"merged": row.merged or "", "category": row.category or "", **row.other} for row in self.rows]
        filled = list(dict.fromkeys(name for each in cells for name, cell in each.items() if cell))
        name = next((name for name in filled if plain_spelling(name) == plain_spelling(source)), None)
        if name is None:
            known = ", ".join([column, *filled])
            raise InputError(
                f"{self.path} has no values in a column named {source!r}. For --target, choose from: {known}."
            )
        rows = []
        problems = []
        mark = decimal_mark((each.get(name, "") for each in cells), self.separator)
        for row, each in zip(self.rows, cells, strict=True):
            text = each.get(name) or None
            try:
                target: Any = parse_number(text, mark) if text and column == "score" else text
                rows.append(replace(row, **{column: target}, merged=None))
            except ValueError as error:
                problems.append(f"row {row.number}: {name} {text!r} {error}")
        refuse_problems(self.path, problems)
        return replace(self, rows=_with_one_spelling(rows, "label"))


def read_manifest(path: str | Path) -> Manifest:
    """Read and check a manifest. One error lists all of its problems."""
    path = Path(path)
    if not path.is_file():
        raise InputError(
            f"There is no manifest file at {path}. Make one with `pipe manifest FOLDER`, or use --manifest."
        )
    try:
        table = read_table(path, ("video", "id"), COLUMNS)
    except NoHeader as error:
        remedy = "To use a sheet with other headers: `pipe manifest FOLDER --table FILE --column video=NAME`."
        raise InputError(f"{error} {remedy}") from None
    table = without_totals(path, table, ("id", "video"), is_file=lambda name: os.path.exists(path.parent / name))  # noqa: PTH110
    return parse_manifest(path, table)


def parse_manifest(path: Path, table: Table) -> Manifest:
    problems = list(table.problems)
    rows = _with_default_ids([_parse_row(table, number, cells, problems) for number, cells in table.rows])
    first_use: dict[str, int] = {}
    for row in rows:
        if row.id and first_use.setdefault(row.id, row.number) != row.number:
            problems.append(
                f"row {row.number}: the id {row.id!r} is already used in row {first_use[row.id]}; "
                "remove one, or give each its own value in an `id` column"
            )
    refuse_problems(path, problems)
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    for column in ("label", "merged", "group", "category"):
        rows = _with_one_spelling(rows, column)
    return Manifest(path, rows, table.separator)


def default_id(video: str) -> str:
    stem, suffix = posixpath.splitext(video)
    return stem if suffix.lower() in VIDEO_SUFFIXES else video  # a dot in a folder's name is no extension


def commonest_spellings(uses: Iterable[str]) -> dict[str, str]:
    """For each value, the commonest way in which it is spelled."""
    commonest: dict[str, str] = {}
    return {value: commonest.setdefault(plain_spelling(value), value) for value, _ in Counter(uses).most_common()}


def _parse_row(table: Table, number: int, cells: dict[str, str], problems: list[str]) -> Row:
    def text(column: str) -> str | None:
        return cells.get(column) or None

    def path(column: str) -> str | None:
        return posixpath.normpath(cells[column].replace("\\", "/")) if text(column) else None

    def parsed(column: str, parse: Callable[[str, str], float]) -> float | None:
        try:
            return parse(column, cells[column]) if text(column) else None
        except ValueError as error:
            problems.append(f"row {number}: {column} {cells[column]!r} {error}")
            return None

    start = parsed("start", table.seconds) or 0.0
    end = parsed("end", table.seconds)
    fps = parsed("fps", table.number)
    split = SPLIT_SPELLINGS.get(plain_spelling(cells.get("split", "")))
    if text("split") and not split:
        problems.append(f"row {number}: split {cells['split']!r} is not one of {', '.join(SPLITS)}")
    if end is not None and end <= start:
        problems.append(f"row {number}: end {cells['end']!r} must come after the start, {start:g} s")
    if fps is not None and fps <= 0:
        problems.append(f"row {number}: fps {cells['fps']!r} must be above zero")
    if (score := parsed("score", table.number)) and abs(score) > LARGEST_SCORE:
        problems.append(f"row {number}: score {cells['score']!r} is beyond {LARGEST_SCORE:g}, which is the limit")
    if any("\0" in cells.get(column, "") for column in ("video", "segments", "polygons")):
        problems.append(f"row {number} has a null character in a path")
    if not text("video") and not text("id"):
        problems.append(f"row {number} names no video; fill in `video`, or delete the row")
    return Row(
        number=number,
        id=unicodedata.normalize("NFC", text("id") or ""),
        video=path("video"),
        label=text("label"),
        merged=text("merged"),
        score=score,
        segments=path("segments"),
        polygons=path("polygons"),
        split=split,
        group=text("group"),
        start=start,
        end=end,
        category=text("category"),
        fps=fps or DEFAULT_FOLDER_FPS,
        other={name: cell for name, cell in cells.items() if name not in COLUMNS},
    )


def _with_default_ids(rows: list[Row]) -> list[Row]:
    uses = Counter(row.video for row in rows)

    def made_id(row: Row, video: str) -> str:
        name = unicodedata.normalize("NFC", default_id(video))
        if uses[video] == 1 or (not row.start and row.end is None):
            return name
        return f"{name}@{row.start:.10g}-{'end' if row.end is None else format(row.end, '.10g')}"

    return [replace(row, id=made_id(row, row.video)) if row.video and not row.id else row for row in rows]


def _with_one_spelling(rows: list[Row], column: str) -> list[Row]:
    chosen = commonest_spellings(value for row in rows if (value := getattr(row, column)))
    if all(value == spelling for value, spelling in chosen.items()):
        return rows
    return [replace(row, **{column: chosen.get(getattr(row, column))}) for row in rows]  # type: ignore[arg-type]
