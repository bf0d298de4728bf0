"""The finished steps of a long video whose entry is not whole yet. Each piece is laid out as an entry."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cache.arrays import Arrays
from cache.entry import CorruptFile, EntryWriter, check_entry, read_entry
from cache.files import file_names
from cache.recipe import Recipe, Source

PIECE = re.compile(r"(\d+)-(\d+)\.h5")  # its first step, and the one after its last
STEPS_READ = 64


@dataclass(frozen=True)
class Unfinished:
    folder: Path
    recipe: Recipe
    source: Source
    origin: int = 0  # the entry's step from which it counts, for a worker that has a later share of the video

    def save(self, writer: EntryWriter, first: int) -> None:
        """The writer's steps from `first` on."""
        if writer.rows > first:
            writer.write_to(self.folder / f"{self.origin + first}-{self.origin + writer.rows}.h5", first)

    def sound_steps(self) -> int:
        """How many there are from the start on, without a gap or any damage."""
        steps = 0
        for path, _, stop in self._pieces():
            try:
                check_entry(path, self.recipe, self.source)
            except (CorruptFile, OSError):
                with suppress(OSError):
                    path.unlink()
                break
            steps = stop
        return steps

    def read(self, steps: int) -> Iterator[Arrays]:
        """The first so many; fewer if another process has removed them meanwhile."""
        done = 0
        for path, first, stop in self._pieces():
            for start in range(done, min(stop, steps), STEPS_READ):
                done = min(start + STEPS_READ, stop, steps)
                try:
                    yield read_entry(path, self.recipe, self.source, None, slice(start - first, done - first))
                except (CorruptFile, OSError):
                    return

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _pieces(self) -> Iterator[tuple[Path, int, int]]:
        """Each goes on from the one before. Those of two writers may overlap."""
        found = filter(None, map(PIECE.fullmatch, file_names(self.folder)))
        reached = 0
        for first, stop, name in sorted(
            (int(each[1]) - self.origin, int(each[2]) - self.origin, each[0]) for each in found
        ):
            if first <= reached < stop:
                reached = stop
                yield self.folder / name, first, stop
