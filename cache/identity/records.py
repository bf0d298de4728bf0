"""Records of which content each row of a manifest had.

A record stands in for what cannot be looked at: a video that is not at hand, or an import, which has no video behind
it. It also says who uses an entry. Both kinds are consulted in the same way, and differ in how they are stored.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cache.recipe import Source
from data_manifests import Row


@dataclass(frozen=True)
class Record:
    key: str  # what --record takes
    manifest: str  # the absolute path of the one that it was made for
    made: str  # when

    def source_of(self, row: Row, seen: Source | None) -> Source | None:
        """None unless the row still fits the record. `seen` is its video's content, if that is at hand."""
        raise NotImplementedError

    def source_keys(self) -> set[str]:
        raise NotImplementedError


@dataclass(frozen=True)
class Consensus:
    sources: dict[str, Source]  # by id, where all records that fit the row agree
    disputed: list[Row]  # where they do not
    fitting: list[Record]  # those that fit any row


def consult(records: Sequence[Record], rows: Sequence[Row], seen: Mapping[str, Source]) -> Consensus:
    """`seen` has the sources of the videos that are at hand, by id."""
    sources = {}
    disputed = []
    fitting_keys = set()
    for row in rows:
        answers = set()
        for record in records:
            if source := record.source_of(row, seen.get(row.id)):
                answers.add(source)
                fitting_keys.add(record.key)
        if len(answers) == 1:
            sources[row.id] = answers.pop()
        elif answers:
            disputed.append(row)
    return Consensus(sources, disputed, [record for record in records if record.key in fitting_keys])


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def located(manifest: str, cache: Path) -> str:
    """A pack's records give their manifest's path from the cache."""
    return str((cache / manifest).resolve()) if manifest.startswith("..") else manifest
