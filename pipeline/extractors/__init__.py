"""One file for each extractor, and the table of their names."""

from pipeline.extractors.actors import Actors
from pipeline.extractors.base import Extractor
from pipeline.extractors.boxes import Boxes
from pipeline.extractors.flow import Flow
from pipeline.extractors.group import Group
from pipeline.extractors.i3d import I3D
from pipeline.extractors.i3d_flow import I3DFlow
from pipeline.extractors.maps import Maps
from pipeline.extractors.patches import Patches
from pipeline.extractors.swin import Swin
from pipeline.extractors.tracklets import Tracklets
from pipeline.extractors.tracks import Tracks
from pipeline.extractors.zoo import Clips

EXTRACTORS: dict[str, type[Extractor]] = {
    "i3d": I3D,
    "i3d-flow": I3DFlow,
    "swin": Swin,
    "clips": Clips,
    "flow": Flow,
    "maps": Maps,
    "boxes": Boxes,
    "tracklets": Tracklets,
    "tracks": Tracks,
    "group": Group,
    "actors": Actors,
    "patches": Patches,
}

__all__ = [
    "EXTRACTORS",
    "I3D",
    "Actors",
    "Boxes",
    "Clips",
    "Extractor",
    "Flow",
    "Group",
    "I3DFlow",
    "Maps",
    "Patches",
    "Swin",
    "Tracks",
]
