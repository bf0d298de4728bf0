"""One line of a review."""

from dataclasses import dataclass
from enum import StrEnum

from data_manifests import Row

COLUMNS = ("id", "finding", "given", "suggested", "strength", "start", "end", "video", "row", "reason")


class Kind(StrEnum):
    """In the order of the list."""

    wrong = "likely wrong"
    copy = "copy"
    unfamiliar = "unfamiliar"
    next = "label next"
    plausible = "plausible"


@dataclass(frozen=True)
class Finding:
    row: Row
    kind: Kind
    reason: str
    strength: float = 1.0  # from 0 to 1; it orders the findings of one kind
    given: str | float | None = None
    suggested: str | float | None = None
    span: tuple[float, float] | None = None  # seconds, if it is about a part of the video

    def cells(self) -> list[object]:
        start, end = self.span or (None, None)
        judged = [self.kind.value, self.given, self.suggested, round(self.strength, 4)]
        return [self.row.id, *judged, start, end, self.row.video, self.row.number, self.reason]
