"""A user's own sheet of scores or labels, joined to the videos of a folder."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_manifests.errors import InputError, bullet_list, count
from data_manifests.importers.base import Listing
from data_manifests.manifest import COLUMNS, default_id, parse_manifest
from data_manifests.numbers import with_point
from data_manifests.table import NoHeader, Table, plain_spelling, read_table
from data_manifests.totals import without_totals

PATH_COLUMNS = ("segments", "polygons")
SPELLINGS: list[Callable[[str], str]] = [  # tried in turn, from the strictest
    str,
    plain_spelling,
    lambda name: plain_spelling(default_id(name)),
    lambda name: re.sub(r"(?<!\d)0+(?=\d)", "", plain_spelling(default_id(name))),  # spreadsheets turn 007 into 7
]


def join_sheet(listing: Listing, folder: Path, path: Path, columns: Mapping[str, str]) -> Listing:
    """`columns` gives the sheet's own header for some of the manifest's. A video without a row stays, unlabelled."""
    table = _read(path, columns)
    finder = VideoFinder([row["video"] for row in listing.rows], folder)
    table = without_totals(path, table, ("video",), is_file=lambda name: bool(finder.find(name)))
    matched = []
    unmatched = []
    for number, cells in table.rows:
        found = finder.find(cells.get("video", ""))
        if len(found) == 1:
            matched.append((number, cells | {"video": found[0].as_posix()}))
        else:
            either = " or ".join(each.relative_to(folder).as_posix() for each in found[:3])
            unmatched.append(
                f"row {number}: {cells.get('video', '')!r} " + (f"could be {either}" if found else "is no video's name")
            )
    if not matched:
        raise InputError(f"No row of {path} names a video in {folder}:\n{bullet_list(unmatched, limit=5)}")
    checked = parse_manifest(path, replace(table, rows=matched))

    of_folder = {row["video"].as_posix(): row for row in listing.rows}
    joined = Listing(warnings=listing.warnings, found=listing.found)
    in_sheet = dict.fromkeys(table.columns, "")
    for (_, cells), row in zip(matched, checked.rows, strict=True):
        own: dict[str, Any] = {
            name: cell if name in COLUMNS else with_point(cell, table.mark(name))
            for name, cell in cells.items()
            if name != "video"
        }
        own |= {name: getattr(row, name) for name in ("score", "start", "end", "fps") if cells.get(name)}
        own |= {name: path.parent / getattr(row, name) for name in PATH_COLUMNS if cells.get(name)}
        video = of_folder[cells["video"]]
        joined.rows.append(video | in_sheet | own | {"video": video["video"]})
    named = {cells["video"] for _, cells in matched}
    bare = [row for video, row in of_folder.items() if video not in named]
    joined.rows += [row | in_sheet | {"video": row["video"]} for row in bare]
    if unmatched:
        joined.warnings.append(f"Left out {count(len(unmatched), 'row')} of {path}:\n{bullet_list(unmatched, 1000)}")
    if bare:
        names = bullet_list([row["video"].relative_to(folder).as_posix() for row in bare], 1000)
        joined.warnings.append(
            f"{path} has no row for {count(len(bare), 'video')}, listed without its columns:\n{names}"
        )
    if not {"score", "label", *PATH_COLUMNS} & set(table.columns):
        others = ", ".join(name for name in table.columns if name not in COLUMNS)
        joined.notes.append(f"The sheet has no `score` or `label`. Train with --target and one of: {others}.")
    return joined


def _read(path: Path, columns: Mapping[str, str]) -> Table:
    if not path.is_file():
        raise InputError(f"--table {path} is not a file.")
    if unknown := [name for name in columns if name.lower() not in COLUMNS]:
        raise InputError(f"--column {unknown[0]}=...: before the = write one of {', '.join(COLUMNS)}.")
    theirs = {"video": "video"} | {name.lower(): plain_spelling(header) for name, header in columns.items()}
    try:
        table = read_table(path, [theirs["video"]], [*dict.fromkeys([*COLUMNS, *theirs.values()])])
    except NoHeader as error:
        raise InputError(f"{error} Name the column of file names with --column video=NAME.") from None
    if absent := [header for header in theirs.values() if header not in table.columns]:
        raise InputError(f"{path} has no column named {absent[0]!r}. It has: {', '.join(table.columns)}.")
    # A column of the sheet keeps its name, unless it is given another or another takes its name.
    sources = theirs | {
        f"{name} (sheet)" if name in theirs else name: name for name in table.columns if name not in theirs.values()
    }
    rows = [(number, {name: cells.get(source, "") for name, source in sources.items()}) for number, cells in table.rows]
    return Table(table.separator, list(sources), rows, table.problems)


class VideoFinder:
    """A name may be a video's path, or any ending of it that starts at a folder."""

    def __init__(self, videos: list[Path], folder: Path) -> None:
        self._exact = {video.relative_to(folder).as_posix(): video for video in videos}
        self._indices: list[dict[str, list[Path]]] = [defaultdict(list) for _ in SPELLINGS]
        for relative, video in self._exact.items():
            for ending in _endings(f"{folder.absolute().name}/{relative}"):
                for spell, index in zip(SPELLINGS, self._indices, strict=True):
                    index[spell(ending)].append(video)

    def find(self, cell: str) -> list[Path]:
        name = cell.replace("\\", "/").removeprefix("./").rstrip("/")
        if name in self._exact:
            return [self._exact[name]]
        is_from_elsewhere = bool(re.match(r"/|[A-Za-z]:/|\.\./", name))  # its first folders are another machine's
        for ending in _endings(name) if is_from_elsewhere else [name]:
            for spell, index in zip(SPELLINGS, self._indices, strict=True):
                if found := index.get(spell(ending)):
                    return found
        return []


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]
