"""A manifest for a folder of videos."""

from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.importers.base import Listing, Selection
from data_manifests.manifest import SPLIT_SPELLINGS
from data_manifests.media.finding import find_videos


def read(folder: Path, selection: Selection) -> Listing:
    """The first sub-folder is the label.

    If all first sub-folders are named like splits, they are the splits and the next ones are the labels.
    """
    found = find_videos(folder)
    videos = found.videos
    if not videos:
        problem = f"{folder} holds no video files and no folders of numbered frames."
        raise InputError(" ".join([problem, *found.omissions()]))
    parents = [list(video.relative_to(folder).parts[:-1]) for video in videos]
    with_splits = all(parts and parts[0].lower() in SPLIT_SPELLINGS for parts in parents)
    listing = Listing(notes=["Fill in the `score` column to train a score head, or `label` for a label head."])
    listing.found = found
    for video, parts in zip(videos, parents, strict=True):
        split = {"split": SPLIT_SPELLINGS[parts.pop(0).lower()]} if with_splits else {}
        listing.rows.append({"video": video, **split, "label": parts[0] if parts else "", "score": ""})
    return listing
