"""Which files under a folder count as videos, and which are passed over."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from data_manifests.errors import count, some
from data_manifests.media.frame_folders import NUMBERED_IMAGE, natural_order

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".ivf", ".m4v", ".mkv", ".mov", ".mp4"}
    | {".mxf", ".ogv", ".qt", ".rm", ".rmvb", ".webm", ".wmv", ".wtv", ".y4m"}
    | {".dav", ".m2p", ".m2t", ".m2ts", ".mod", ".mpeg", ".mpg", ".mts", ".tod", ".ts", ".vob", ".vro"}  # recorders'
    | {".264", ".265", ".avc", ".h264", ".h265", ".hevc", ".m1v", ".m2v", ".mjpeg", ".mjpg"}  # raw streams
)
THUMBNAILS_PER_VIDEO = 4  # more images than this beside videos are frames


@dataclass
class Found:
    videos: list[Path] = field(default_factory=list)  # files, and folders of frames
    other_files: list[Path] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # each with the reason

    def omissions(self) -> list[str]:
        lines = []
        if self.other_files:
            by_suffix = defaultdict(list)
            for path in self.other_files:
                by_suffix[path.suffix.lower() or "without an extension"].append(path)
            kinds = ", ".join(f"{len(paths):,} {suffix}" for suffix, paths in sorted(by_suffix.items()))
            lines.append(f"Skipped {count(len(self.other_files), 'file')} not named like a video: {kinds}.")
        if self.unreadable:
            lines.append(f"Skipped {count(len(self.unreadable), 'path')} that cannot be read: {some(self.unreadable)}")
        return lines


def find_videos(folder: Path) -> Found:
    """In natural order, at any depth. Hidden files and folders are not looked at."""
    found = Found()
    _search(folder, frozenset(), found)
    return found


def _search(folder: Path, ancestors: frozenset[Path], found: Found) -> None:
    if folder.resolve() in ancestors:  # a link back to a folder above
        return
    videos_before = len(found.videos)
    images = []
    for entry in sorted(os.scandir(folder), key=lambda entry: natural_order(entry.name)):
        if entry.name.startswith("."):
            continue
        path = Path(entry.path)
        try:
            if entry.is_symlink():
                entry.stat()  # fails for a link that leads nowhere, or to itself
            if entry.is_dir():
                _search(path, ancestors | {folder.resolve()}, found)
            elif path.suffix.lower() in VIDEO_SUFFIXES:
                found.videos.append(path)
            elif NUMBERED_IMAGE.fullmatch(entry.name):
                images.append(path)
            else:
                found.other_files.append(path)
        except OSError as error:
            found.unreadable.append(f"{path} ({error.strerror})")
    if len(images) > THUMBNAILS_PER_VIDEO * (len(found.videos) - videos_before):
        found.videos.append(folder)
    else:
        found.other_files += images
