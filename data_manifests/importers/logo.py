"""LOGO (Zhang et al., 2023): artistic swimming, with scores and an action for each frame."""

from pathlib import Path

from data_manifests.importers.base import Listing, Selection, find_file, frame_folders, pickled_splits, require_file
from data_manifests.pickles import read_pickle
from data_manifests.segments import from_frame_labels

ANNOTATIONS = "anno_dict.pkl"
FPS = 25


def recognises(root: Path) -> bool:
    return find_file(root, ANNOTATIONS) is not None


def read(root: Path, selection: Selection) -> Listing:
    path = require_file(root, ANNOTATIONS)
    annotations = read_pickle(path)
    folders = frame_folders(root)
    listing = Listing(notes=["The names of the action ids are not published, so the segments are action1 to action12."])
    for (event, number), split in pickled_splits(path.parent, f"split{selection.split or 3}", annotations).items():
        kind, score, _, _, actions = annotations[event, number]
        listing.rows.append(
            {
                "video": folders.get((str(event), str(number))),
                "id": f"{event}_{number}",
                "score": float(score),
                "segments": from_frame_labels((f"action{int(action)}" for action in actions), FPS),
                "split": split,
                "group": str(event),
                "category": str(kind),
                "fps": FPS,
            }
        )
    return listing
