"""Events for other programs: as the files of annotation tools, and as clips."""

from typing import NamedTuple

from data_manifests import Row
from data_manifests.segments import Segment


class Event(NamedTuple):
    row: Row
    segment: Segment
