"""Content digests of videos and weights, remembered so that each file is read once."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from cache.files import read_json, write_json
from cache.recipe import key_of, with_gaps
from data_manifests.media.frame_folders import frame_names, frame_steps

# A file can change again within one tick of its clock and keep its times. So a digest is remembered only
# once the file is older than the coarsest common tick (FAT: 2 s).
SETTLE_SECONDS = 2.0
SAVE_EVERY_SECONDS = 10.0
LONG_FOLDER = 1000  # frames


@dataclass(frozen=True)
class Stamp:
    """What the file system says of a file, or of every frame in a folder."""

    signature: str
    inodes: str  # apart, because hosts that share a disk may number them differently
    changed: float  # seconds since the epoch
    frames: list[str] | None  # None for a file

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        frames = frame_names(path) if stat.S_ISDIR(status.st_mode) else None
        if frames is None and not stat.S_ISREG(status.st_mode):
            raise OSError("it is neither a file nor a folder")
        statuses = [status] if frames is None else [(path / name).stat() for name in frames]
        facts = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
        changed = max((each.st_ctime for each in statuses), default=0.0)
        signature, inodes = (
            xxhash.xxh3_128_hexdigest(repr(each).encode())
            for each in ((frames, facts), [each.st_ino for each in statuses])
        )
        return cls(signature, inodes, changed, frames)

    def still_fits(self, path: Path, frames_read: Collection[int]) -> bool:
        """Of a long folder that many rows may cut, only the frames that were read are looked at again."""
        try:
            if self.frames and len(self.frames) > LONG_FOLDER:
                return all((path / self.frames[number]).stat().st_ctime <= self.changed for number in frames_read)
            return Stamp.of(path).signature == self.signature
        except (OSError, ValueError):
            return False


class Digests:
    """Keeps one small JSON file for each folder that was looked at. A lost or stale one costs only a new read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._memos: dict[str, dict[str, list[str]]] = {}
        self._unsaved: set[str] = set()
        self._saved_at = time.monotonic()

    def of_video(self, path: Path, stamp: Stamp) -> str:
        def compute() -> str:
            if stamp.frames is None:
                return _file_digest(path, xxhash.xxh3_128)
            return key_of([_file_digest(path / name, xxhash.xxh3_128) for name in stamp.frames])

        digest = self.remembered("video", path, stamp, compute)
        return with_gaps(digest, frame_steps(stamp.frames)) if stamp.frames else digest

    def of_weights(self, path: Path) -> str:
        """SHA-256, because that is what publishers of weights state."""
        digest = self.remembered("weights", path, Stamp.of(path), lambda: _file_digest(path, hashlib.sha256))
        self.save()
        return digest

    def save(self) -> None:
        with suppress(OSError):  # a read-only cache still serves features
            while self._unsaved:
                memo_key = self._unsaved.pop()
                write_json(self._memo_path(memo_key), self._memos[memo_key], indent=None)
        self._saved_at = time.monotonic()

    def remembered(self, kind: str, path: Path, stamp: Stamp, compute: Callable[[], str]) -> str:
        """Any fact that follows from a file's content."""
        parent, name = os.path.split(os.path.abspath(path))  # noqa: PTH100  (pathlib is slow over 10,000 files)
        memo_key = f"{kind}:{parent}"
        if memo_key not in self._memos:
            self._memos[memo_key] = {}
            with suppress(OSError, ValueError):
                self._memos[memo_key] = read_json(self._memo_path(memo_key))
        memo = self._memos[memo_key]
        if name in memo and memo[name][0] == stamp.signature + stamp.inodes:
            return memo[name][1]
        settled = time.time() - stamp.changed > SETTLE_SECONDS
        digest = compute()
        if settled:
            memo[name] = [stamp.signature + stamp.inodes, digest]
            self._unsaved.add(memo_key)
        if time.monotonic() - self._saved_at > SAVE_EVERY_SECONDS:
            self.save()
        return digest

    def _memo_path(self, memo_key: str) -> Path:
        return self._folder / f"{key_of(memo_key)}.json"


def _file_digest(path: Path, algorithm: Callable) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
