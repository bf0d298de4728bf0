"""Annotation files, paired with the videos that they are about."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from data_manifests.annotations.base import NotAnnotations, best_matches, loose_name
from data_manifests.annotations.choosing import CHOICES, Choice, read_segments
from data_manifests.annotations.formats import read_codings
from data_manifests.errors import InputError, count, some
from data_manifests.importers.base import Listing
from data_manifests.table import TABLE_SUFFIXES

SUFFIXES = (".eaf", ".xml", ".json", *TABLE_SUFFIXES)  # a .vtt beside a video is most often its subtitles
SHOWN = 2  # problems


def pair_annotations(listing: Listing, source: Path, choice: Choice, is_asked: bool) -> None:
    """Unless the user asked for this, a fault in the files is only a warning: the manifest may be for other uses."""
    problems: list[str] = []
    files = _files_by_video(listing, source, problems)
    labels = set()
    for row in listing.rows:
        own = files.get(row["video"], [])
        if len(own) > 1:
            problems.append(f"{own[0]} and {own[1]} are both about {row['video']}. Move one away.")
        elif own:
            row["segments"] = own[0]
            row |= {column: cell for column, cell in zip(CHOICES, astuple(choice), strict=True) if cell}
            try:
                labels |= {each.label for each in read_segments(own[0], row["video"], choice)}
            except InputError as error:
                problems.append(str(error))
    if is_asked and not problems and not labels:
        what = "has such a label or tier" if files else "is named like a video, or names one"
        raise InputError("\n".join([f"No annotation in {source} {what}.", *listing.warnings]))
    problems = list(dict.fromkeys(problems))
    if len(problems) > SHOWN:
        problems[SHOWN:] = [f"... and {len(problems) - SHOWN} more like these."]
    if is_asked and problems:
        raise InputError("\n".join(problems))
    listing.warnings += problems
    paired = {path for own in files.values() for path in own}
    listing.found.other_files = [path for path in listing.found.other_files if path not in paired]
    if files:
        _conclude(listing, sorted(labels))


def _conclude(listing: Listing, labels: Sequence[str]) -> None:
    bare = [row["video"].name for row in listing.rows if "segments" not in row]
    listing.notes = [f"{count(len(listing.rows) - len(bare), 'video')} got annotations, with the labels {some(labels)}"]
    if bare:
        listing.notes.append(f"{count(len(bare), 'video')} have none, and will not be trained on: {some(bare)}")
    if len({row.get("label") for row in listing.rows}) == 1:  # that is a folder such as videos/, and no class
        for row in listing.rows:
            row["label"] = ""


def _files_by_video(listing: Listing, source: Path, problems: list[str]) -> dict[Path, list[Path]]:
    by_name: dict[str, dict[str, Path]] = defaultdict(dict)
    for row in listing.rows:
        by_name[loose_name(row["video"].name)][row["video"].absolute().as_posix()] = row["video"]
    files = defaultdict(list)
    unpaired = []
    for path in _files_in(source):
        alike = _videos_named(path.absolute().with_suffix("").as_posix(), by_name)
        try:
            named = list(dict.fromkeys(each.video for each in read_codings(path) if each.video))
        except NotAnnotations as error:
            if path == source:
                problems.append(str(error))
            continue
        except InputError as error:
            if alike or path == source:
                problems.append(str(error))
            elif path.suffix.lower() != ".txt":
                listing.warnings.append(f"If it holds annotations, they are left out: {error}")
            continue
        videos = [video for name in named for video in _videos_named(name, by_name)]
        if alike and (len(named) < 2 or not videos):
            videos = alike
        if not videos and path == source and len(listing.rows) == 1:
            videos = [listing.rows[0]["video"]]
        for video in dict.fromkeys(videos):
            files[video].append(path)
        if not videos:
            unpaired.append(path.name)
    if unpaired:
        listing.warnings.append(f"No one video fits {some(unpaired)}. Give each file the name of its video.")
    return files


def _videos_named(name: str, by_name: Mapping[str, Mapping[str, Path]]) -> list[Path]:
    """One, or none if there is doubt."""
    candidates = by_name.get(loose_name(name), {})
    found = best_matches(name, list(candidates))
    return [candidates[found[0]]] if len(found) == 1 else []


def _files_in(source: Path) -> Iterator[Path]:
    if not source.is_dir():
        yield source
    for folder, inner, names in os.walk(source):
        inner[:] = sorted(name for name in inner if not name.startswith(".") and name not in ("runs", "feature_cache"))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith((".", "~$")):
                yield Path(folder, name)
