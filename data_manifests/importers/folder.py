"""A manifest for a folder of videos."""

import os
from collections.abc import Iterator
from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.importers.base import Listing, Request
from data_manifests.manifest import SPLIT_SPELLINGS
from data_manifests.media import VIDEO_SUFFIXES, natural_order, numbered_images

THUMBNAILS_PER_VIDEO = 4  # more images than this beside videos are frames


def read(folder: Path, request: Request) -> Listing:
    """The first sub-folder is the label.

    If all first sub-folders are named like splits, they are the splits and the next ones are the labels.
    """
    videos = list(find_videos(folder))
    if not videos:
        raise InputError(f"{folder} holds no video files and no folders of numbered frames.")
    parents = [list(video.relative_to(folder).parts[:-1]) for video in videos]
    with_splits = all(parts and parts[0].lower() in SPLIT_SPELLINGS for parts in parents)
    listing = Listing(notes=["Fill in the `score` column to train a score head, or `label` for a label head."])
    for video, parts in zip(videos, parents, strict=True):
        split = {"split": SPLIT_SPELLINGS[parts.pop(0).lower()]} if with_splits else {}
        listing.rows.append({"video": video, **split, "label": parts[0] if parts else "", "score": ""})
    return listing


def find_videos(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if folder.resolve() in ancestors:  # a link that loops
        return
    videos = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name)):
        path = Path(entry.path)
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            for video in find_videos(path, ancestors | {folder.resolve()}):
                videos += 1
                yield video
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            videos += 1
            yield path
    if len(numbered_images(folder)) > THUMBNAILS_PER_VIDEO * videos:
        yield folder
