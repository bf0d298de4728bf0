"""Some steps of a tracks entry, with a column for each person in place of the stored slots."""

from dataclasses import dataclass

import numpy as np

from cache.arrays import Arrays, StoredEntry


@dataclass(frozen=True)
class TrackTable:
    times: np.ndarray  # (steps, 2)
    persons: np.ndarray  # (people,) their numbers, ascending
    arrays: Arrays  # those of people as (steps, people, ...), zero where one is not `valid`; the others as stored

    @classmethod
    def of(cls, stored: Arrays) -> "TrackTable":
        valid = stored["valid"]
        steps, slots = np.nonzero(valid)
        persons, columns = np.unique(stored["person"][steps, slots], return_inverse=True)
        arrays = dict(stored)
        for name in stored.keys() & set(OF_PEOPLE):
            array = stored[name]
            dtype = np.float32 if array.dtype == np.float16 else array.dtype
            arrays[name] = np.zeros((len(valid), len(persons), *array.shape[2:]), dtype)
            arrays[name][steps, columns] = array[steps, slots]
        return cls(stored["times"], persons, arrays)

    @classmethod
    def between(cls, entry: StoredEntry, start: float, end: float) -> "TrackTable":
        """In seconds. It has at least one step."""
        first, stop = np.searchsorted(entry.times[:, 0], [start, end])
        first = min(first, len(entry.times) - 1)
        return cls.of(entry.read(steps=slice(first, max(stop, first + 1))))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @property
    def seconds(self) -> np.ndarray:
        return self.times[:, 0]


OF_PEOPLE = ("boxes", "valid", "person", "velocity", "delay", "has_delay", "likeness", "features", "measured")
