"""What a run remembers of each manifest row."""

from dataclasses import dataclass, field
from typing import Any

from cache.recipe import Source
from data_manifests import Row


@dataclass(frozen=True)
class UsedRow:
    id: str
    split: str
    target: Any  # as much as the task needs to be made again
    group: str | None
    source: Source  # its video's content, or for want of one its imported array
    merged: str | None = None
    category: str | None = None
    truth_key: str | None = None  # a digest of all that its annotations say
    imports: dict[str, str] = field(default_factory=dict)  # by role, the source key of each imported input
    named_part: Source | None = None  # with imported features: its stretch of a video that is known only by name
    stretch_of: str | None = None  # the id of the recording that the run cut it from

    @classmethod
    def of(cls, row: Row, target: Any, source: Source) -> "UsedRow":
        return cls(row.id, row.split or "", target, row.group, source, row.merged, row.category)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "source": _as_json(self.source), "named_part": _as_json(self.named_part)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "UsedRow":
        named_part = Source(**saved["named_part"]) if saved.get("named_part") else None
        return cls(**{**saved, "source": Source(**saved["source"]), "named_part": named_part})


def _as_json(source: Source | None) -> dict[str, Any] | None:
    if source is None:
        return None
    return {"digest": source.digest, "start": source.start, "end": source.end, "folder_fps": source.folder_fps}
