"""What entries hold, and a way to read one in pieces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Arrays = dict[str, np.ndarray]  # each has a time step for each index of its first axis
StepChoice = slice | np.ndarray  # a range, or step numbers in any order


@dataclass(frozen=True)
class StoredEntry:
    """Nothing is read until it is asked for."""

    reader: Callable[[Iterable[str] | None, StepChoice], Arrays]

    def read(self, names: Iterable[str] | None = None, steps: StepChoice = slice(None)) -> Arrays:
        return self.reader(names, steps)

    @cached_property
    def times(self) -> np.ndarray:
        return self.read(["times"])["times"]

    def pieces(self, steps: int, names: Iterable[str] | None = None) -> Iterator[Arrays]:
        for first in range(0, len(self.times), steps):
            yield self.read(names, slice(first, first + steps))
