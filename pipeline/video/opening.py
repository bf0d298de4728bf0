"""Opening a source, whether it is a file or a folder of frames."""

from pathlib import Path

from cache.digests import Stamp
from cache.recipe import Source
from pipeline.video.base import Video
from pipeline.video.file import VideoFile
from pipeline.video.folder import FrameFolder


def open_video(path: Path, stamp: Stamp, source: Source) -> Video:
    if stamp.frames and source.folder_fps:
        return FrameFolder([path / name for name in stamp.frames], source.folder_fps)
    return VideoFile(path, source.digest)
