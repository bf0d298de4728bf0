"""The two halves of an entry's key: what was computed, and from what."""

import bisect
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import xxhash

IMPORT = "import"  # in place of an extractor's name

Origin = Literal["pretrained", "unknown"]  # published weights; or else whatever may have seen the user's videos


def key_of(value: Any, length: int = 32) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())[:length]


@dataclass(frozen=True)
class Recipe:
    """Everything that decides an extractor's output, and nothing else."""

    extractor: str
    version: int
    settings: dict[str, Any]
    weights: str | None = None  # checksum
    inputs: dict[str, "Recipe"] = field(default_factory=dict)
    origin: Origin = "pretrained"

    @cached_property
    def key(self) -> str:
        return key_of(self._keyed(), length=16)

    def _keyed(self) -> dict[str, Any]:
        """The origin decides no output, so it has no say in the key. The last two items are fixed by format 1."""
        return {
            **self.to_json(),
            "inputs": {role: recipe._keyed() for role, recipe in self.inputs.items()},
            "origin": "unknown" if self.extractor == IMPORT else "pretrained",
            "trained_on": [],
        }

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Recipe":
        inputs = {role: cls.from_json(recipe) for role, recipe in saved["inputs"].items()}
        return cls(saved["extractor"], saved["version"], saved["settings"], saved["weights"], inputs, saved["origin"])

    def lineage(self) -> list["Recipe"]:
        """This recipe and all that it reads, directly or not."""
        return [self, *(recipe for upstream in self.inputs.values() for recipe in upstream.lineage())]

    def facts(self) -> dict[str, Any]:
        """A flat view, to show how two recipes differ."""
        facts = {"extractor": self.extractor, "version": self.version, **self.settings}
        facts["weights"] = self.weights and self.weights[:12]
        for role, upstream in self.inputs.items():
            facts |= {f"{role}.{name}": value for name, value in upstream.facts().items()}
        return facts


@dataclass(frozen=True)
class Source:
    """A stretch of one video's content."""

    digest: str
    start: float = 0.0
    end: float | None = None
    folder_fps: float | None = None  # None for a video file

    @cached_property
    def key(self) -> str:
        numbers = [None if value is None else float(value) for value in (self.start, self.end, self.folder_fps)]
        return key_of([self.digest, *numbers])

    @property
    def footage(self) -> str:
        return footage_of(self.digest)

    @property
    def extent(self) -> tuple[float, float]:
        """In frames for a folder, whose rows may give it different rates; else in seconds."""
        rate = self.folder_fps or 1.0
        return self.start * rate, float("inf") if self.end is None else self.end * rate


def with_gaps(digest: str, steps: list[int]) -> str:
    """A frame folder's digest. Missing frames change its times, and so its features, but not which footage it is."""
    return digest if steps[-1] == len(steps) - 1 else f"{digest}-{key_of(steps, length=12)}"


def footage_of(digest: str) -> str:
    return digest.partition("-")[0]


class Footage:
    """Some sources, sorted so that one of a hundred thousand parts of a file is quickly found."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._parts: dict[str, list[Source]] = defaultdict(list)
        for source in sorted(sources, key=lambda each: each.extent):
            self._parts[source.footage].append(source)
        # Of the parts up to each, the one that ends last.
        self._furthest = {
            digest: list(itertools.accumulate(parts, _ends_later)) for digest, parts in self._parts.items()
        }

    def overlapping(self, source: Source) -> Source | None:
        start, end = source.extent
        begun = bisect.bisect_left(self._parts.get(source.footage, []), end, key=lambda each: each.extent[0])
        furthest = self._furthest[source.footage][begun - 1] if begun else None
        return furthest if furthest and furthest.extent[1] > start else None


def _ends_later(a: Source, b: Source) -> Source:
    return a if a.extent[1] >= b.extent[1] else b
