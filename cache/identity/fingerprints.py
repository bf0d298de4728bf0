"""Thumbnails of each video file, kept so that its copies can be found, also when the videos are not at hand."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from cache.files import atomic_path, file_names
from cache.recipe import Source

SIDE = 16  # of a thumbnail, in pixels
SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Fingerprint:
    seconds: np.ndarray  # (frames,) ascending: when each comes on screen
    thumbnails: np.ndarray  # (frames, SIDE * SIDE) uint8 grey
    duration: float  # of the whole file
    period: float  # the usual time from one of its frames to the next

    @classmethod
    def blank(cls) -> "Fingerprint":
        """Of a file that cannot be decoded."""
        return cls(np.zeros(0), np.zeros((0, SIDE * SIDE), np.uint8), 0.0, 0.0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"seconds": self.seconds, "thumbnails": self.thumbnails, "clock": np.array([self.duration, self.period])}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Fingerprint":
        duration, period = arrays["clock"].tolist()
        return cls(arrays["seconds"], arrays["thumbnails"], duration, period)


def file_key(source: Source) -> str:
    """The same for all parts of one file."""
    return Source(source.digest, folder_fps=source.folder_fps).key


class Fingerprints:
    """A file for each, by `file_key`. They are safe to delete while the videos are at hand."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unsaved: dict[str, Fingerprint] = {}  # on a read-only disk

    def held(self) -> set[str]:
        saved = {name.removesuffix(SUFFIX) for name in file_names(self.folder) if name.endswith(SUFFIX)}
        return saved | self._unsaved.keys()

    def holds(self, key: str) -> bool:
        return key in self._unsaved or self._path(key).exists()

    def read(self, key: str) -> Fingerprint | None:
        """None if it is absent or damaged."""
        with suppress(OSError, KeyError, ValueError, safetensors.SafetensorError):
            return Fingerprint.from_arrays(safetensors.numpy.load(self._path(key).read_bytes()))
        return self._unsaved.get(key)

    def write(self, key: str, fingerprint: Fingerprint) -> None:
        try:
            with atomic_path(self._path(key), sweep=False) as temporary:
                temporary.write_bytes(safetensors.numpy.save(fingerprint.to_arrays()))
        except OSError:
            self._unsaved[key] = fingerprint

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{SUFFIX}"
