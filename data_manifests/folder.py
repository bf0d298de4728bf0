"""A manifest for a folder of videos."""

import os
from collections.abc import Iterator
from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.manifest import SPLIT_SPELLINGS, default_id
from data_manifests.media import VIDEO_SUFFIXES, natural_order, numbered_images
from data_manifests.table import write_table

THUMBNAILS_PER_VIDEO = 4  # more images than this beside videos are frames


def write_folder_manifest(folder: Path, out: Path) -> int:
    """List the videos under `folder` in `out`, and return how many there are.

    The first sub-folder is the label. If all first sub-folders are named like splits, they are the splits and the
    next ones are the labels.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the videos.")
    if out.exists():
        raise InputError(
            f"{out} already exists and may hold your labels. Choose another file with --out, or delete it."
        )
    videos = list(_find_videos(folder, frozenset()))
    if not videos:
        raise InputError(f"{folder} holds no video files and no folders of numbered frames.")

    parents = [list(video.relative_to(folder).parts[:-1]) for video in videos]
    paths = [Path(os.path.relpath(video, out.parent)).as_posix() for video in videos]
    for path in paths:
        if path != path.strip() or "\\" in path or path != path.encode(errors="replace").decode():
            raise InputError(f"Rename {path!r}: a manifest cannot hold its backslash, outer space or non-UTF-8 bytes.")
    columns: dict[str, list[str]] = {"video": paths}
    if len(set(map(default_id, paths))) < len(paths):  # a.mp4 beside a.avi
        columns["id"] = paths
    if all(parts and parts[0].lower() in SPLIT_SPELLINGS for parts in parents):
        columns["split"] = [SPLIT_SPELLINGS[parts.pop(0).lower()] for parts in parents]
    columns["label"] = [parts[0] if parts else "" for parts in parents]
    columns["score"] = [""] * len(paths)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_table(out, list(columns), zip(*columns.values(), strict=True))
    return len(videos)


def _find_videos(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if folder.resolve() in ancestors:  # a link that loops
        return
    videos = 0
    for entry in sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name)):
        path = Path(entry.path)
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            for video in _find_videos(path, ancestors | {folder.resolve()}):
                videos += 1
                yield video
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            videos += 1
            yield path
    if len(numbered_images(folder)) > THUMBNAILS_PER_VIDEO * videos:
        yield folder
