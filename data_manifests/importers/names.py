"""Columns from the videos' paths, and splits from lists of their names."""

import re
from collections.abc import Mapping
from pathlib import Path

from data_manifests.errors import InputError, count, some
from data_manifests.importers.base import Listing
from data_manifests.importers.sheet import VideoFinder
from data_manifests.manifest import COLUMNS, SPLIT_SPELLINGS, SPLITS


def fill_from_paths(listing: Listing, folder: Path, pattern: str) -> None:
    """Each named group fills the column of its name."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--match {pattern} is not a regular expression: {error}.") from None
    columns = {name: name.lower() if name.lower() in COLUMNS else name for name in expression.groupindex}
    if not columns or "video" in columns.values():
        raise InputError("--match needs groups named after columns other than video, as in '(?P<label>[a-z]+)_'.")
    unmatched = []
    for row in listing.rows:
        path = row["video"].relative_to(folder).as_posix()
        if not (found := expression.search(path)):
            unmatched.append(path)
        row |= {column: (found and found[name]) or "" for name, column in columns.items()}
    if len(unmatched) == len(listing.rows):
        raise InputError(f"--match {pattern} fits none of the paths, such as {some(unmatched)}.")
    if unmatched:
        listing.warnings.append(f"--match does not fit {count(len(unmatched), 'path')}, left empty: {some(unmatched)}")
    listing.notes.clear()


def fill_splits(listing: Listing, folder: Path, lists: Mapping[str, str | Path]) -> None:
    """A list has a video's name on each line, perhaps followed by more, such as its label."""
    finder = VideoFinder(list(dict.fromkeys(row["video"] for row in listing.rows)), folder)
    splits: dict[Path, str] = {}
    for name, path in lists.items():
        if not (split := SPLIT_SPELLINGS.get(name.lower())):
            raise InputError(f"--split-list {name}=...: before the = write one of {', '.join(SPLITS)}.")
        lines = _lines_of(Path(path))
        unknown = []
        for line in lines:
            videos = _named_by(line, finder)
            if len(videos) > 1:
                raise InputError(f"{path}: {line!r} could be {videos[0]} or {videos[1]}. Write more of its path.")
            if not videos:
                unknown.append(line)
            elif splits.setdefault(videos[0], split) != split:
                raise InputError(f"{videos[0]} is listed for both {splits[videos[0]]} and {split}. Remove one.")
        if len(unknown) == len(lines):
            raise InputError(f"No line of {path} names a video in {folder}.")
        if unknown:
            listing.warnings.append(f"{path} has {count(len(unknown), 'line')} that name no video: {some(unknown)}")
    for row in listing.rows:
        row["split"] = splits.get(row["video"], row.get("split", ""))
    if unlisted := [row["video"].name for row in listing.rows if not row["split"]]:
        listing.warnings.append(f"No list has {count(len(unlisted), 'video')}; training leaves out {some(unlisted)}")


def _lines_of(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None


def _named_by(line: str, finder: VideoFinder) -> list[Path]:
    for name in (line, re.split(r"[,;\t]", line)[0], line.rpartition(" ")[0], line.split()[0]):
        if name and (videos := finder.find(name.strip().strip('"'))):
            return videos
    return []
